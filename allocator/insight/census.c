#include "insight/census.h"

/* A run is cut into slices of equal bytes allocated. The first holds the model and the last the
 * current step, so only what survives from those between is suspect. */
enum { SLICES = 16, LEAST_TURNOVER = 8, LEAST_SLICES = 3, SLICE_SHARE = 64, TOTAL_SHARE = 5 };

static uint64_t accumulated(const usage *usage, const uint64_t *born_in) {
    uint64_t total = 0, slices = 0, first = 0, last = 0;
    /* In a first forward pass all survives too, but little has been allocated beyond it. */
    if (usage->allocated / LEAST_TURNOVER < usage->live) return 0;
    for (uint64_t slice = 1; slice < SLICES - 1; slice++) {
        total += born_in[slice];
        if (born_in[slice] <= usage->live / SLICE_SHARE) continue;
        if (!slices++) first = slice;
        last = slice;
    }
    return slices >= LEAST_SLICES && last - first >= SLICES / 2 - 1 &&
                   total > usage->live / TOTAL_SHARE
               ? total
               : 0;
}

static void rank(census *census, block_group group) {
    for (block_group *place = census->largest; place < census->largest + CENSUS_GROUPS; place++)
        if (group.size * group.count > place->size * place->count) {
            block_group displaced = *place;
            *place = group;
            group = displaced;
        }
}

static void add_to(block_group *groups, size_t capacity, const span *block) {
    size_t slot = scramble(block->size) >> (64 - __builtin_ctzll(capacity));
    while (groups[slot].count && groups[slot].size != block->size) slot = (slot + 1) % capacity;
    block_group *group = &groups[slot];
    if (!group->count++) *group = (block_group){block->size, 1, block->born, block->born};
    group->oldest = min_of(group->oldest, block->born);
    group->newest = max_of(group->newest, block->born);
}

census census_take(const heap *heap) {
    census census = {0};
    uint64_t born_in[SLICES] = {0}, slice_bytes = heap->usage.allocated / SLICES + 1;
    size_t capacity = 2 * heap->blocks.capacity;
    block_group *groups =
        libc.calloc(capacity, sizeof *groups); /* without it, no groups are listed */
    for (size_t bucket = 0; bucket < capacity; bucket++)
        for (const span *block = heap->blocks.buckets[bucket]; block; block = block->next) {
            born_in[block->born / slice_bytes] += block->size;
            if (groups) add_to(groups, capacity, block);
        }
    for (size_t slot = 0; groups && slot < capacity; slot++) rank(&census, groups[slot]);
    libc.free(groups);
    census.accumulated = accumulated(&heap->usage, born_in);
    return census;
}
