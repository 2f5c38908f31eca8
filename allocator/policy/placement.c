#include "policy/placement.h"

enum { STALE_PER_HANDLE = 4, STALE_AT_LEAST = 1024 };
#define LEAST_PATIENT_BYTES (128 * MIB)

static uint64_t stale_bound(const backing *backing) {
    return STALE_AT_LEAST + STALE_PER_HANDLE * backing->handles.current;
}

/* Carries out the plan for a block at `start` within the span. */
static snug_status fill_from(fill *fill, span *target, uint64_t start) {
    if (start != target->address) {
        TRY(heap_cut(fill->heap, target, start));
        fill->surveyed = false;
    }
    snug_status status = fill->surveyed ? SNUG_OK : fill_plan(fill, target->region, start);
    if (status == SNUG_OK) status = fill_span(fill, target);
    if (status != SNUG_OK) heap_rejoin(fill->heap, fill->lane);
    return status;
}

/* Plans for the span's start or, if it `slides`, for the first place past the aliases in the way.
 */
static snug_status plan_within(fill *fill, const span *candidate, bool slides, uint64_t *start) {
    const region *region = candidate->region;
    uint64_t end =
        candidate->after->state == SPAN_TOP ? region->base + region->size : span_end(candidate);
    for (*start = candidate->address;
         *start && *start < span_end(candidate) && end - *start >= fill->size;
         *start = slides ? fill->blocked_until : 0)
        UNLESS_SHORT(fill_plan(fill, region, *start));
    return SNUG_ERROR_OUT_OF_MEMORY;
}

/* Takes the first span with a plan. If its handles do not fit its holes, the others are no better.
 */
static snug_status try_gaps(fill *fill, zone zone, bool slides, span **source) {
    INDEX_EACH (each, &fill->lane->free[zone], fill->size) {
        uint64_t start;
        *source = each;
        if (each->ready >= fill->size) return SNUG_OK;
        snug_status status = plan_within(fill, each, slides, &start);
        if (status == SNUG_OK) return fill_from(fill, each, start);
        if (status != SNUG_ERROR_OUT_OF_MEMORY) return status;
    }
    return SNUG_ERROR_OUT_OF_MEMORY;
}

/* The start of `size` bytes of the span that have no mapping at all, or 0. */
static uint64_t blank_stretch(const backing *backing, const span *span, uint64_t size) {
    uint64_t start = round_up(span->address, backing->granule);
    for (uint64_t at = start; at + backing->granule <= span_end(span);) {
        const mapping *mapping = backing_mapping_at(backing, span->region, at);
        at = mapping ? mapping_end(mapping) : at + backing->granule;
        if (mapping) start = at;
        if (at - start >= size) return start;
    }
    return 0;
}

static snug_status blank_above_top(fill *fill, zone zone, span **source, uint64_t *start) {
    backing *backing = &fill->heap->backing;
    region *region = backing->regions;
    while (region &&
           (region->zone != zone || region->base + region->size - region->top < fill->size))
        region = region->next;
    if (!region) TRY(backing_reserve(backing, zone, fill->size, &region));
    *start = region->top;
    return heap_raise_top(fill->heap, fill->lane, region, *start + backing->granule, source);
}

/* Blank addresses have no alias in the way, and take idle handles of any size. Old ones come before
 * the top, or a long run would use up the address space. */
static snug_status try_blank(fill *fill, zone zone, span **source) {
    heap *heap = fill->heap;
    uint64_t start = 0, stretch = fill->size + LARGEST_HANDLE_BYTES;
    TRY(fill_plan(fill, &(region){0}, 0)); /* the plan is the same for all blank addresses */
    INDEX_EACH (each, &fill->lane->free[zone], stretch) {
        *source = each;
        if ((start = blank_stretch(&heap->backing, each, stretch))) break;
    }
    if (!start) TRY(blank_above_top(fill, zone, source, &start));
    fill->surveyed = false;
    return fill_from(fill, *source, start);
}

static snug_status try_segment(fill *fill, zone zone, span **source) {
    heap *heap = fill->heap;
    uint64_t size = round_up(fill->size, heap->backing.granule), allowance;
    TRY(fill_allowance(fill, &allowance));
    if (size > allowance) {
        /* Segments cannot move, so idle ones make way for one of the right size. */
        TRY(idle_release(heap, minus_or_zero(heap->backing.held.current, size - allowance), 0));
        fill->measured = false;
        TRY(fill_allowance(fill, &allowance));
    }
    if (size > allowance) return SNUG_ERROR_OUT_OF_MEMORY;
    if (fill->growth == GROW_FREELY && zone == ZONE_LARGE)
        size = max_of(size, round_down(min_of(allowance, budget_growth_bytes(&heap->backing)),
                                       heap->backing.granule));
    return heap_add_segment(heap, fill->lane, zone, size, NULL, source);
}

static snug_status try_new_addresses(fill *fill, zone zone, span **source) {
    return (fill->heap->backing.virtual_memory ? try_blank : try_segment)(fill, zone, source);
}

/* A block that passes over the best gap tends to leave one more handle partly used. That is worth a
 * short wait only near the limit, and once such waste has built up. */
static snug_status is_worth_waiting(fill *fill, zone zone, bool *worth) {
    const heap *heap = fill->heap;
    const span *best = index_find(&fill->lane->free[zone], fill->size);
    uint64_t allowance;
    *worth = false;
    if (!best || best->ready >= fill->size || best->after->state == SPAN_TOP) return SNUG_OK;
    snug_status status = fill_plan(fill, best->region, best->address);
    if (!fill->blocked_until) return status == SNUG_ERROR_OUT_OF_MEMORY ? SNUG_OK : status;
    TRY(fill_allowance(fill, &allowance));
    uint64_t pinned = minus_or_zero(heap->backing.held.current,
                                    heap->usage.live + heap->pending + fill->survey.bytes);
    *worth = budget_is_pinched(&heap->backing, &fill->room, pinned);
    return SNUG_OK;
}

snug_status placement_find(heap *heap, lane *lane, uint64_t size, growth growth, bool *patient,
                           span **source) {
    backing *backing = &heap->backing;
    zone zone = zone_of(size);
    if (backing->stale_count > stale_bound(backing))
        TRY(idle_unmap_stale(heap, stale_bound(backing) / 2));
    /* With a stream that makes no progress, aliases would otherwise pile up without end. */
    fill fill = {.heap = heap,
                 .lane = lane,
                 .size = size,
                 .growth = growth,
                 .aliasing = heap->aliasing && backing->stale_count <= stale_bound(backing)};
    bool may_wait = *patient;
    if (may_wait) TRY(is_worth_waiting(&fill, zone, patient));
    if (*patient) return SNUG_ERROR_OUT_OF_MEMORY;
    UNLESS_SHORT(try_gaps(&fill, zone, false, source));
    /* Once a large handle has settled it can be traded for small ones, which cures the cause. Going
     * elsewhere would map the whole block anew, and scatter the heap a little more each time. */
    *patient = may_wait && fill.misfit && size >= LEAST_PATIENT_BYTES;
    if (*patient) return SNUG_ERROR_OUT_OF_MEMORY;
    UNLESS_SHORT(try_gaps(&fill, zone, true, source));
    UNLESS_SHORT(try_new_addresses(&fill, zone, source));
    if (growth == GROW_FREELY) return SNUG_ERROR_OUT_OF_MEMORY;
    for (zone = 0; zone < ZONES; zone++)
        INDEX_EACH (each, &lane->free[zone], size) {
            *source = each;
            if (each->ready >= size) return SNUG_OK;
        }
    return SNUG_ERROR_OUT_OF_MEMORY;
}

snug_status placement_ready(heap *heap, span *span, uint64_t size) {
    fill fill = {.heap = heap, .lane = span->lane, .size = size, .growth = GROW_FREELY};
    uint64_t start;
    if (span->ready >= size) return SNUG_OK;
    TRY(plan_within(&fill, span, false, &start));
    return fill_span(&fill, span);
}

snug_status placement_preallocate(heap *heap) {
    uint64_t missing = minus_or_zero(heap->budget.preallocated, heap->backing.held.current),
             allowance;
    fill fill = {.heap = heap, .lane = &heap->lanes.shared, .growth = GROW_ONLY};
    span *added;
    if (!missing) return SNUG_OK;
    TRY(fill_allowance(&fill, &allowance));
    fill.size = min_of(round_up(missing, heap->backing.granule), allowance);
    if (!fill.size) return SNUG_OK;
    snug_status status = try_new_addresses(&fill, ZONE_LARGE, &added);
    heap_rejoin(heap, fill.lane);
    return status == SNUG_ERROR_OUT_OF_MEMORY ? SNUG_OK : status;
}
