#include "policy/segments.h"

#include "heap/pool.h"
#include "heap/tiling.h"
#include "policy/release.h"

static const source *source_of(const heap *heap, const lane *lane) {
    return lane->pool && lane->pool->source.create ? &lane->pool->source : &heap->backing.plain;
}

snug_status segments_add_unlocking(heap *heap, lane *lane, zone zone, uint64_t size, span **added) {
    mapping *whole;
    *added = NULL;
    /* The segment's span is set aside first, as other threads may use the spare ones meanwhile. */
    TRY(span_reserve(&heap->spans, 1));
    span *set_aside = span_new(&heap->spans);
    snug_status status = backing_create_segment_unlocking(
        &heap->backing, &heap->lock, source_of(heap, lane), zone, size, lane_stream(lane), &whole);
    span_recycle(&heap->spans, set_aside);
    if (status == SNUG_OK && whole) *added = tiling_occupy(heap, NULL, whole, lane, 0);
    return status;
}

static snug_status add_if_room(request *request, effort effort, uint64_t size, span **found) {
    room room;
    TRY(budget_room(request->heap, source_of(request->heap, request->lane), &room));
    if (size > (effort.into_headroom ? room.all : room.outside_headroom)) return SNUG_OK;
    return segments_add_unlocking(request->heap, request->lane, request->zone, size, found);
}

snug_status segments_find_unlocking(request *request, effort effort, span **found) {
    heap *heap = request->heap;
    const source *source = source_of(heap, request->lane);
    uint64_t size = budget_segment_bytes(source, request->size),
             least = round_up(request->size, source->granule);
    *found = NULL;
    TRY(add_if_room(request, effort, size, found));
    /* Freeing a segment synchronises the device, which would break a capture. */
    if (*found || !effort.thorough || request->never_waits || heap->pools.captures) return SNUG_OK;
    /* All idle segments go, as in PyTorch: one that stayed would soon be split and stuck. */
    idle_search search = {.heap = heap, .wanted = UINT64_MAX, .thorough = true};
    TRY(release_found_unlocking(&search, 0, ZONES));
    request->may_wait_help |= search.saw_unsettled;
    if (search.saw_unsettled && !effort.into_headroom) return SNUG_OK;
    TRY(add_if_room(request, effort, size, found));
    return *found || least == size || !effort.into_headroom
               ? SNUG_OK
               : add_if_room(request, effort, least, found);
}
