#include "policy/placement.h"

#include "heap/pool.h"
#include "heap/tiling.h"

/* A miss compares this many places of each kind, and follows none over more spans than this. */
enum { PLACES_TRIED = 8, RUN_SPANS = 64, SAME_SIZE_PROBES = 64 };

/* A region has this many times the device's size, so that blocks can avoid stale aliases. */
enum { LARGE_REGION_DEVICES = 4 };

#define IMPOSSIBLE UINT64_MAX

static span *settled_span_in(const request *request, const lane *lane, zone zone) {
    const span_index *index = &lane->free[zone];
    /* A segment that two streams had split between them could hardly ever be released. */
    if (zone == ZONE_LARGE_SEGMENTS && lane != request->lane &&
        lane != &request->heap->lanes.common) {
        span *same = index_find_exact(
            index, budget_segment_bytes(&request->heap->backing.plain, request->size),
            SAME_SIZE_PROBES);
        return same && same->size == same->region->size && idle_span_is_open(request->heap, same)
                   ? same
                   : NULL;
    }
    span *best = zone == ZONE_WHOLE ? index_find_exact(index, request->size, SAME_SIZE_PROBES)
                                    : index_find(index, request->size);
    if (!best || lane == request->lane || idle_span_is_open(request->heap, best)) return best;
    span *largest = index_below(index, CLASS_COUNT);
    return zone != ZONE_WHOLE && largest->size >= request->size &&
                   idle_span_is_open(request->heap, largest)
               ? largest
               : NULL;
}

place placement_borrow(const request *request, zone zone) {
    const lanes *lanes = &request->heap->lanes;
    span *found = settled_span_in(request, request->lane, zone);
    if (!found) found = settled_span_in(request, &lanes->common, zone);
    for (const lane *lane = lanes->all; lane && !found; lane = lane->next)
        found = settled_span_in(request, lane, zone);
    /* What the lane has left of the handle that it borrowed last would otherwise be stranded. */
    if (found && zone != ZONE_WHOLE && found->before->state == SPAN_FREE &&
        found->before->lane == request->lane && found->before->zone == zone)
        found = found->before;
    return (place){found, found ? found->address : 0};
}

/* The best place so far, among those that one miss compares. */
typedef struct {
    const request *request;
    const layout *layout;
    bool grows;
    idle_search revivals;
    place best;
    uint64_t score;
} contest;

/* A block that ends exactly must not start on what is left of another's large handle. In ZONE_WHOLE
 * it takes nothing but the rest of the granule on which another block ends. */
static bool is_passable(const contest *contest, const span *span) {
    const heap *heap = contest->request->heap;
    uint64_t granule = heap_granule(heap);
    if (span->zone != contest->layout->zone) return false;
    if (span->state != SPAN_FREE) return span->state == SPAN_VACANT;
    if (span->zone == ZONE_WHOLE && span->size >= granule) return false;
    if (contest->layout->ends_exactly && span->size < granule &&
        (span->zone == ZONE_WHOLE || span->before->state == SPAN_LIVE) &&
        backing_mapping_at(&heap->backing, span->region, span->address)->handle->size > granule)
        return false;
    return span->lane == contest->request->lane || idle_span_is_open(heap, span);
}

/* The bytes to map for the vacancy up to `end`. Unmapping counts half as much. */
static uint64_t cost_of_vacancy(contest *contest, const span *vacancy, uint64_t end) {
    const heap *heap = contest->request->heap;
    uint64_t cost = end - vacancy->address;
    if (!heap->backing.stale_count) return cost;
    MAPPINGS_EACH (stale, &heap->backing, vacancy->region, vacancy->address,
                   min_of(end, vacancy->region->used_until)) {
        uint64_t covered = min_of(mapping_end(stale), end) - stale->address;
        if (placement_may_revive(stale, vacancy->address) &&
            idle_is_available(&contest->revivals, stale->handle))
            cost -= covered;
        else if (mapping_is_settled(&heap->lanes, stale))
            cost += covered / 2;
        else
            return IMPOSSIBLE;
    }
    return cost;
}

static uint64_t cost_from(contest *contest, const span *first) {
    uint64_t end = first->address + contest->request->size, cost = 0;
    contest->revivals.keep_from = first->address;
    contest->revivals.keep_to = end;
    for (unsigned count = 0; count < RUN_SPANS && is_passable(contest, first);
         first = first->after, count++) {
        uint64_t more = first->state == SPAN_VACANT
                            ? cost_of_vacancy(contest, first, min_of(span_end(first), end))
                            : 0;
        if (more == IMPOSSIBLE) break;
        cost += more;
        if (span_end(first) >= end) return cost;
    }
    return IMPOSSIBLE;
}

static uint64_t run_length(const contest *contest, const span *first) {
    uint64_t length = 0;
    for (unsigned count = 0; count < RUN_SPANS && is_passable(contest, first);
         count++, first = first->after)
        length += first->size;
    return length;
}

/* Enters the place at which the passable spans begin that lead up to this one. */
static void enter(contest *contest, span *first, bool across_vacancies) {
    for (unsigned count = 0; count < RUN_SPANS / 2 && is_passable(contest, first->before) &&
                             (across_vacancies || first->before->state == SPAN_FREE);
         count++)
        first = first->before;
    uint64_t length = run_length(contest, first);
    if (first == contest->best.holder || length < contest->request->size ||
        (contest->grows && length >= contest->score))
        return;
    uint64_t cost = cost_from(contest, first), score = contest->grows ? length : cost;
    if (cost == IMPOSSIBLE || score >= contest->score) return;
    contest->best = (place){first, first->address};
    contest->score = score;
}

place placement_beside(const request *request, const layout *layout, bool grows,
                       idle_search revivals) {
    contest contest = {request, layout, grows, revivals, .score = IMPOSSIBLE};
    const span_index *vacant = &request->lane->vacant[layout->zone];
    unsigned larger = 0, smaller = 0, free_spans = 0;
    INDEX_EACH (each, vacant, request->size) {
        enter(&contest, each, true);
        if (!contest.best.holder) enter(&contest, each, false);
        if (++larger == PLACES_TRIED || (layout->zone == ZONE_WHOLE && contest.best.holder)) break;
    }
    INDEX_EACH_FALLING (each, vacant, class_of(request->size)) {
        enter(&contest, each, true);
        if (++smaller == PLACES_TRIED) break;
    }
    if (layout->zone == ZONE_WHOLE) return contest.best;
    INDEX_EACH_FALLING (each, &request->lane->free[layout->zone], CLASS_COUNT) {
        enter(&contest, each, true);
        enter(&contest, each, false);
        if (++free_spans == PLACES_TRIED) break;
    }
    span *unowned = index_below(&request->heap->lanes.common.free[layout->zone], CLASS_COUNT);
    if (unowned) enter(&contest, unowned, false);
    return contest.best;
}

/* The first stretch from `start` on in which every stale alias has settled. */
static place blank_in(const request *request, span *vacancy, uint64_t start, uint64_t stretch) {
    const heap *heap = request->heap;
    for (uint64_t at = start; start + stretch <= span_end(vacancy);) {
        const mapping *stale =
            backing_next_mapping(&heap->backing, vacancy->region, at, start + stretch);
        if (!stale) return (place){vacancy, start};
        at = mapping_end(stale);
        if (!mapping_is_settled(&heap->lanes, stale)) start = at;
    }
    return (place){0};
}

static span *largest_vacancy_of(const lane *first, zone zone, span *largest) {
    for (const lane *lane = first; lane; lane = lane->next) {
        span *theirs = index_below(&lane->vacant[zone], CLASS_COUNT);
        if (theirs && (!largest || theirs->size > largest->size)) largest = theirs;
    }
    return largest;
}

static span *largest_vacancy(const heap *heap, zone zone) {
    span *largest = largest_vacancy_of(heap->lanes.all, zone,
                                       largest_vacancy_of(&heap->lanes.common, zone, NULL));
    for (const pool *pool = heap->pools.all; pool; pool = pool->next)
        largest = largest_vacancy_of(pool->lanes, zone, largest);
    return largest;
}

/* Another lane keeps the lower half of its vacancy, so that both can grow without meeting. A pool's
 * memory cannot move, so it gets room for all that it could ever hold. */
static place blank_of_others(const request *request, zone zone, uint64_t stretch) {
    const heap *heap = request->heap;
    span *vacancy = largest_vacancy(heap, zone);
    if (!vacancy) return (place){0};
    uint64_t skipped = vacancy->lane == &heap->lanes.common
                           ? 0
                           : round_down(vacancy->size / 2, heap_granule(heap));
    bool stays_put = request->lane->pool || vacancy->lane->pool;
    if (stays_put && zone == ZONE_LARGE && vacancy->size - skipped < heap->limits.device_bytes / 2)
        return (place){0};
    return blank_in(request, vacancy, vacancy->address + skipped, stretch);
}

snug_status placement_blank(const request *request, zone zone, place *found) {
    heap *heap = request->heap;
    uint64_t stretch =
        round_up(request->size + (zone == ZONE_SMALL ? 0 : LARGEST_PAGE_BYTES), heap_granule(heap));
    INDEX_EACH (vacancy, &request->lane->vacant[zone], stretch) {
        if ((*found = blank_in(request, vacancy, vacancy->address, stretch)).holder) return SNUG_OK;
    }
    if ((*found = blank_of_others(request, zone, stretch)).holder) return SNUG_OK;
    region *region;
    uint64_t wanted = heap->limits.device_bytes * (zone >= ZONE_LARGE ? LARGE_REGION_DEVICES : 1);
    TRY(tiling_stock(heap));
    TRY(backing_reserve(&heap->backing, zone, wanted, stretch, &region));
    *found = (place){tiling_add_region(heap, region), region->base};
    return SNUG_OK;
}
