/* The heap as integrations see it, for snapshots. */
#include "heap/pool.h"
#include "process/devices.h"

static snug_range range_of(const heap *heap, const span *span) {
    static const snug_range_state states[] = {[SPAN_LIVE] = SNUG_RANGE_LIVE,
                                              [SPAN_FREE] = SNUG_RANGE_CACHED,
                                              [SPAN_PENDING] = SNUG_RANGE_PENDING,
                                              [SPAN_VACANT] = SNUG_RANGE_UNBACKED};
    bool live = span->state == SPAN_LIVE;
    return (snug_range){.ptr = pointer_to(span),
                        .stream = lane_stream(span->lane),
                        .region = (void *)(uintptr_t)span->region->base,
                        .size = span->size,
                        .requested = live ? span->requested : 0,
                        .pool = span->lane->pool ? span->lane->pool->id : (snug_pool_id){0},
                        .state = states[span->state],
                        .account = live ? span->account : SNUG_ACCOUNT_NONE,
                        .device = heap->ordinal,
                        .segment = is_segment(span->region),
                        .small = span->zone == ZONE_SMALL || span->zone == ZONE_SMALL_SEGMENTS,
                        .on_host = heap->backing.own.is_host};
}

static void walk(const heap *heap, void (*visit)(void *context, const snug_range *range),
                 void *context) {
    for (const region *region = heap->backing.regions; region; region = region->next)
        for (const span *span = region->edge.after; span != &region->edge; span = span->after) {
            snug_range range = range_of(heap, span);
            if (span->state == SPAN_VACANT)
                range.size =
                    minus_or_zero(min_of(span_end(span), region->used_until), span->address);
            if (range.size) visit(context, &range);
        }
}

static void add_if_mapped(void *sum, const snug_range *range) {
    if (range->state == SNUG_RANGE_LIVE && !range->segment) *(uint64_t *)sum += range->size;
}

uint64_t snug_mapped_bytes_live(void) {
    uint64_t sum = 0;
    for (uint64_t devices = snug_devices_in_use(); devices; devices &= devices - 1)
        (void)snug_walk(__builtin_ctzll(devices), add_if_mapped, &sum);
    return sum;
}

snug_status snug_walk(int ordinal, void (*visit)(void *context, const snug_range *range),
                      void *context) {
    device *device;
    TRY(devices_find(ordinal, &device));
    for (; device; device = device->host) {
        lock_acquire(&device->heap.lock);
        walk(&device->heap, visit, context);
        lock_release(&device->heap.lock);
    }
    return SNUG_OK;
}

snug_status snug_describe(const void *ptr, snug_range *block) {
    device *device;
    span **link = devices_lock_block(ptr, &device);
    if (!link) return FAIL(SNUG_ERROR_INVALID_POINTER, "%p is not a live block of snug's", ptr);
    *block = range_of(&device->heap, *link);
    return devices_unlock(device, SNUG_OK);
}
