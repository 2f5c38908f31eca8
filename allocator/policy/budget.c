#include "policy/budget.h"

#include "platform/host_memory.h"

/* Left, beside the headroom, for the program's own growth on the host. */
#define HOST_MARGIN_BYTES GIB

/* These trade driver time against waste; docs/policy.md says how. */
enum {
    SLACK_SHARE = 256,        /* of the high-water mark */
    CROWDED_SLACK_SHARE = 24, /* the same, past half of the limit, where moves are dearer */
    GROWTH_SHARE = 64,        /* of what is held */
    YOUNG_GROWTH_SHARE = 4,   /* the same, up to PLAIN_HANDLE_BYTES */
    HEAP_SHARE = 16,          /* a handle, of what is held, while there is no gap */
    GAP_SHARE = 32,           /* added to that for each gap */
    CAPACITY_SHARE = 1280,    /* a handle, of what may be held */
    ROOM_SHARE = 32,  /* the same, of what is left: small ones come last, and fit odd holes */
    BLOCK_SHARE = 64, /* a handle, of a huge block */
    BLOCK_CAPACITY_SHARE = 512, /* the same, of what may be held */
    PINNED_SHARE = 128          /* of what may be held */
};

/* A model's layers repeat too, but only for a short stretch. */
enum { EVEN_PERIODS = 3, EVEN_ALLOCATIONS = 2048, EVEN_WITHIN = 1024 };

snug_status budget_room(const budget *budget, const backing *backing, room *room) {
    size_t free_bytes, total;
    if (backing->on_host)
        free_bytes = minus_or_zero(host_memory_available(backing->held.current), HOST_MARGIN_BYTES);
    else
        TRY(CUDA(cuMemGetInfo, &free_bytes, &total));
    uint64_t under_limit =
        minus_or_zero(budget_limit(budget), backing->held.current + backing->incoming);
    /* Libraries need more on a larger card: on an H100, NCCL alone takes 564 MiB. */
    uint64_t headroom = max_of(HEADROOM_BYTES, budget->device_bytes / 64);
    room->device_free = free_bytes;
    room->all = round_down(min_of(under_limit, free_bytes), backing->granule);
    room->polite =
        round_down(min_of(under_limit, minus_or_zero(free_bytes, headroom)), backing->granule);
    return SNUG_OK;
}

void budget_note_miss(budget *budget, uint64_t size, const usage *usage) {
    uint64_t signature = scramble(scramble(size) + usage->live), now = usage->allocated;
    miss *miss = &budget->misses[(signature >> 32) % REMEMBERED_MISSES];
    if (miss->signature != signature) {
        *miss = (struct miss){.signature = signature, .seen_at = now};
        return;
    }
    uint64_t period = now - miss->seen_at;
    if (!period) return; /* the same call */
    if (max_of(period, miss->period) - min_of(period, miss->period) >= period / EVEN_WITHIN) {
        miss->even_periods = 0;
        miss->even_since = usage->allocations;
    }
    miss->seen_at = now;
    miss->period = period;
    if (++miss->even_periods >= EVEN_PERIODS &&
        usage->allocations - miss->even_since >= EVEN_ALLOCATIONS)
        budget->grow_until = max_of(budget->grow_until, now + period);
}

uint64_t budget_slack(const budget *budget, const backing *backing, const usage *usage) {
    uint64_t share =
        2 * budget->high_water > budget_limit(budget) ? CROWDED_SLACK_SHARE : SLACK_SHARE;
    uint64_t extra = budget->high_water / (usage->allocated < budget->grow_until ? 1 : share);
    return round_down(minus_or_zero(budget->high_water + extra, backing->held.current),
                      backing->granule);
}

bool budget_has_surplus(const budget *budget, const backing *backing) {
    return backing->held.current > budget->high_water + budget->high_water / GROWTH_SHARE;
}

uint64_t budget_handle_bytes(const backing *backing, const room *room, uint64_t block_size,
                             uint64_t gaps) {
    uint64_t capacity = backing->held.current + room->all;
    uint64_t by_capacity = min_of(capacity / CAPACITY_SHARE, room->all / ROOM_SHARE);
    uint64_t by_block = min_of(block_size / BLOCK_SHARE, capacity / BLOCK_CAPACITY_SHARE);
    uint64_t by_heap = max_of(PLAIN_HANDLE_BYTES, (backing->held.current + block_size) /
                                                      (HEAP_SHARE + GAP_SHARE * gaps));
    return max_of(backing->granule,
                  min_of(LARGEST_HANDLE_BYTES, min_of(by_heap, max_of(by_capacity, by_block))));
}

uint64_t budget_growth_bytes(const backing *backing) {
    uint64_t held = backing->held.current;
    return max_of(held / GROWTH_SHARE, min_of(held / YOUNG_GROWTH_SHARE, PLAIN_HANDLE_BYTES));
}

bool budget_is_pinched(const backing *backing, const room *room, uint64_t pinned) {
    return room->all < 2 * HEADROOM_BYTES &&
           pinned > (backing->held.current + room->all) / PINNED_SHARE;
}
