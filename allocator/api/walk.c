/* The heap as integrations see it, for snapshots. */
#include "policy/pool.h"
#include "process/devices.h"

static snug_range range_of(const heap *heap, const span *span) {
    static const snug_range_state states[] = {[SPAN_LIVE] = SNUG_RANGE_LIVE,
                                              [SPAN_FREE] = SNUG_RANGE_CACHED,
                                              [SPAN_PENDING] = SNUG_RANGE_PENDING};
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
                        .small = span->zone == ZONE_SMALL,
                        .on_host = heap->backing.on_host};
}

/* Cuts the range down to its first stretch that is all backed or all unbacked. */
static void first_stretch(const backing *backing, const span *span, snug_range *range) {
    uint64_t start = (uintptr_t)range->ptr, at = start;
    while (at < span_end(span)) {
        const mapping *mapping = backing_mapping_at(backing, span->region, at);
        snug_range_state state =
            mapping && mapping_is_active(mapping) ? SNUG_RANGE_CACHED : SNUG_RANGE_UNBACKED;
        if (at > start && state != range->state) break;
        range->state = state;
        at = mapping ? mapping_end(mapping) : at + backing->granule;
    }
    range->size = min_of(at, span_end(span)) - start;
}

static void walk(const heap *heap, void (*visit)(void *context, const snug_range *range),
                 void *context) {
    for (const region *region = heap->backing.regions; region; region = region->next)
        for (const span *span = region->edge.after; span != &region->edge; span = span->after)
            for (snug_range range = range_of(heap, span); (uintptr_t)range.ptr < span_end(span);
                 range.ptr = (char *)range.ptr + range.size) {
                if (span->state == SPAN_FREE) first_stretch(&heap->backing, span, &range);
                visit(context, &range);
            }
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
