#include "policy/lifetimes.h"

/* Spans of the clock, in multiples of the device's capacity. A step allocates several of them. */
enum { WINDOW = 8, RESERVE_DECAY = 16 };

/* Half an octave of size / previous, in five bits. */
static uint64_t ratio_class(uint64_t size, uint64_t previous) {
    uint64_t ratio = size * 64 / max_of(previous, 1) + 1;
    unsigned order = 63 - (unsigned)__builtin_clzll(ratio);
    return (2 * order + (order ? ratio >> (order - 1) & 1 : 0)) % 32;
}

/* From the last four blocks: each one's ratio, and the frees before it. */
static uint16_t next_key(lifetimes *lifetimes, uint64_t size) {
    lifetimes->history =
        lifetimes->history << 8 |
        (uint32_t)(min_of(lifetimes->frees, 7) << 5 | ratio_class(size, lifetimes->previous_size));
    lifetimes->previous_size = size;
    lifetimes->frees = 0;
    return (uint16_t)((scramble(lifetimes->history) >> 32) % (LIFETIME_KEYS - 1) + 1);
}

static uint64_t recent_excess(lifetimes *lifetimes, uint64_t demand) {
    if (lifetimes->clock >= lifetimes->window_end) {
        lifetimes->window_end = lifetimes->clock + WINDOW * lifetimes->capacity;
        lifetimes->excess[1] = lifetimes->excess[0];
        lifetimes->excess[0] = 0;
    }
    lifetimes->excess[0] = max_of(lifetimes->excess[0], minus_or_zero(demand, lifetimes->capacity));
    return max_of(lifetimes->excess[0], lifetimes->excess[1]);
}

forecast lifetimes_forecast(lifetimes *lifetimes, uint64_t size, uint64_t capacity,
                            uint64_t device_live) {
    if (size <= MIB) return (forecast){.key = UNTRACKED};
    lock_acquire(&lifetimes->lock);
    lifetimes->capacity = capacity;
    uint16_t key = next_key(lifetimes, size);
    bool brief = lifetimes->was_brief[key];
    /* No more goes to the host ahead of need than has lately failed to fit. */
    bool needed = lifetimes->host_live + size <=
                  recent_excess(lifetimes, device_live + lifetimes->host_live + size);
    bool crowds =
        device_live + size + minus_or_zero(lifetimes->reserve, lifetimes->brief_live) > capacity;
    lock_release(&lifetimes->lock);
    return (forecast){key, brief, !brief && needed && crowds};
}

void lifetimes_begin(lifetimes *lifetimes, span *block, forecast forecast, bool on_host) {
    if (forecast.key == UNTRACKED) return;
    lock_acquire(&lifetimes->lock);
    block->lifetime_key = forecast.key;
    block->brief = forecast.brief;
    lifetimes->clock += block->size;
    block->tracked_since = lifetimes->clock / MIB;
    if (on_host) lifetimes->host_live += block->size;
    if (forecast.brief) lifetimes->brief_live += block->size;
    double decay =
        (double)block->size / (double)(RESERVE_DECAY * lifetimes->capacity + block->size);
    lifetimes->reserve =
        max_of(lifetimes->brief_live, (uint64_t)((double)lifetimes->reserve * (1 - decay)));
    lock_release(&lifetimes->lock);
}

void lifetimes_end(lifetimes *lifetimes, const span *block, bool on_host) {
    lock_acquire(&lifetimes->lock);
    uint64_t lifetime = lifetimes->clock - (uint64_t)block->tracked_since * MIB;
    lifetimes->was_brief[block->lifetime_key] = lifetime < lifetimes->capacity;
    if (on_host) lifetimes->host_live -= block->size;
    if (block->brief) lifetimes->brief_live -= block->size;
    lifetimes->frees++;
    lock_release(&lifetimes->lock);
}
