#include "policy/rezoning.h"

#include "heap/tiling.h"

/* Each stretch can strand the end of its last page, so short ones are not worth taking. */
#define LEAST_STRETCH_BYTES (4 * LARGEST_PAGE_BYTES)

static span *largest_in_other_zones(const request *request) {
    span *largest = NULL;
    for (zone zone = ZONE_LOWER_MEDIUM; zone <= ZONE_LARGE; zone++) {
        span *theirs = index_below(&request->lane->free[zone], CLASS_COUNT);
        if (theirs && zone != request->zone && (!largest || theirs->size > largest->size))
            largest = theirs;
    }
    return largest;
}

/* It takes whole handles, so that two zones never share one, and about the upper half of the span,
 * so that both zones can go on allocating without taking from each other in turn. */
snug_status rezoning_find(const request *request, span **found) {
    heap *heap = request->heap;
    const lane *lane = request->lane;
    *found = NULL;
    if (!zone_may_be_rezoned(request->zone) || lane->pool || lane->captured ||
        !budget_prefers_rezoning(request->budget, heap))
        return SNUG_OK;
    span *donor = largest_in_other_zones(request);
    if (!donor) return SNUG_OK;
    const mapping *last = backing_mapping_at(&heap->backing, donor->region, span_end(donor) - 1);
    uint64_t end = mapping_end(last) == span_end(donor) ? span_end(donor) : last->address;
    uint64_t wanted = max_of(max_of(donor->size / 2, request->size), LEAST_STRETCH_BYTES);
    if (end < donor->address + wanted) return SNUG_OK;
    uint64_t start = backing_mapping_at(&heap->backing, donor->region, end - wanted)->address;
    if (start < donor->address) return SNUG_OK;
    TRY(tiling_stock(heap));
    *found = tiling_rezone(heap, donor, start, end, request->zone);
    return SNUG_OK;
}
