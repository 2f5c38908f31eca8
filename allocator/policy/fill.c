#include "policy/fill.h"

#include "heap/tiling.h"
#include "policy/placement.h"
#include "policy/supply.h"

enum { STALE_PER_HANDLE = 4, STALE_AT_LEAST = 1024, STALE_UNMAPPED_A_MISS = 8 };

/* Switching to an alias costs an event, and counts as this share of a move. */
enum { REVIVAL_SHARE = 10 };

/* The block lies from the marker up to `end`. */
typedef struct {
    request *request;
    heap *heap;
    supply supply;
    span *marker;
    uint64_t end;
    bool lacks_memory; /* so that no other place would do better */
} fill;

static bool is_under_block(const fill *fill, const span *span) {
    return span->state != SPAN_EDGE && span->address < fill->end;
}

/* The vacant span under the block that holds `address` or comes next; or NULL. */
static span *next_vacancy(const fill *fill, uint64_t address) {
    for (span *each = fill->marker->after; is_under_block(fill, each); each = each->after)
        if (each->state == SPAN_VACANT && span_end(each) > address) return each;
    return NULL;
}

/* Where the part of a vacancy ends that the block needs. */
static uint64_t needed_end(const fill *fill, const span *vacancy) {
    return min_of(span_end(vacancy), round_up(fill->end, heap_granule(fill->heap)));
}

static uint64_t missing_bytes(const fill *fill) {
    uint64_t missing = 0;
    for (const span *each = fill->marker->after; is_under_block(fill, each); each = each->after)
        if (each->state == SPAN_VACANT) missing += needed_end(fill, each) - each->address;
    return missing;
}

/* Work through the new alias must not overlap with the stream's earlier work through another. */
static snug_status occupy(fill *fill, mapping *stale) {
    lanes *lanes = &fill->heap->lanes;
    lane *lane = fill->request->lane;
    const mapping *busy = backing_busy_alias(lanes, stale->handle);
    if (busy) TRY(fence_separate(&lane->fence, busy->stamp, &lanes->clock));
    TRY(tiling_stock(fill->heap));
    tiling_occupy(fill->heap, next_vacancy(fill, stale->address), stale, lane,
                  busy ? busy->stamp : 0);
    return SNUG_OK;
}

/* Switches to the aliases under the block whose handles are idle, which takes no mapping. */
static snug_status revive(fill *fill) {
    backing *backing = &fill->heap->backing;
    if (!backing->stale_count) return SNUG_OK;
    MAPPINGS_EACH (stale, backing, fill->marker->region, fill->marker->address, fill->end) {
        bool is_loose;
        if (!placement_may_revive(stale, fill->marker->address)) continue;
        TRY(idle_loosen(&fill->supply.search, stale->handle, &is_loose));
        if (!is_loose) continue;
        TRY(occupy(fill, stale));
        fill->request->budget->since_trim.moved_bytes += stale->handle->size / REVIVAL_SHARE;
    }
    return SNUG_OK;
}

/* Unmaps the stale aliases from `start` up to `*end`. It stops at one that has not settled, and
 * lowers `*end` to that one's address. */
static snug_status clear(const fill *fill, uint64_t start, uint64_t *end) {
    backing *backing = &fill->heap->backing;
    for (mapping *found;
         backing->stale_count &&
         (found = backing_next_mapping(backing, fill->marker->region, start, *end));) {
        start = mapping_end(found);
        if (mapping_is_active(found)) continue;
        if (mapping_is_settled(&fill->heap->lanes, found))
            TRY(backing_unmap(backing, found));
        else
            *end = found->address;
    }
    return SNUG_OK;
}

/* The largest handle that may go at the start of the vacancy. A page may reach past the block. */
static snug_status largest_for(const fill *fill, const span *vacancy, uint64_t *largest) {
    const layout *layout = &fill->supply.layout;
    uint64_t granule = heap_granule(fill->heap), end = needed_end(fill, vacancy);
    if (layout->ends_exactly) {
        uint64_t inside = end - vacancy->address -
                          (minus_or_zero(end, fill->end) > layout->rounding ? granule : 0);
        *largest = max_of(granule, min_of(inside, layout->zone == ZONE_WHOLE ? LARGEST_HANDLE_BYTES
                                                                             : layout->page));
        return SNUG_OK;
    }
    uint64_t limit = min_of(span_end(vacancy), vacancy->address + layout->page);
    /* What a pool takes it keeps, and there may be hundreds of them. */
    if (fill->request->lane->pool && fill->request->size >= LARGE_BLOCK_BYTES)
        limit = min_of(limit, end);
    TRY(clear(fill, end, &limit));
    *largest = limit - vacancy->address;
    return SNUG_OK;
}

/* Leaves a vacancy under the block if no handle can be had for it. */
static snug_status map_vacancies(fill *fill) {
    backing *backing = &fill->heap->backing;
    for (span *vacancy; (vacancy = next_vacancy(fill, 0));) {
        uint64_t largest;
        handle *handle;
        mapping *fresh;
        TRY(largest_for(fill, vacancy, &largest));
        TRY(supply_obtain(&fill->supply, largest, &handle));
        if (!handle) break;
        while (!fill->request->budget->aliasing && handle->mappings)
            TRY(backing_unmap(backing, handle->mappings));
        TRY(backing_map(backing, handle, vacancy->region, vacancy->address, &fresh));
        TRY(occupy(fill, fresh));
    }
    return SNUG_OK;
}

static snug_status back_addresses(fill *fill) {
    uint64_t clear_until = fill->end;
    bool is_enough;
    TRY(revive(fill));
    TRY(supply_gather(&fill->supply, missing_bytes(fill), &is_enough));
    fill->request->may_wait_help |= fill->supply.search.saw_unsettled;
    if ((fill->lacks_memory = !is_enough)) return SNUG_OK;
    TRY(clear(fill, fill->marker->address, &clear_until));
    return clear_until == fill->end ? map_vacancies(fill) : SNUG_OK;
}

/* Makes the block of the free spans that follow the marker, if they reach far enough. */
static snug_status take(fill *fill) {
    request *request = fill->request;
    if (next_vacancy(fill, 0)) return SNUG_OK;
    TRY(tiling_stock(fill->heap));
    return request_take(request,
                        tiling_gather(fill->heap, fill->marker, request->lane, request->size));
}

static snug_status back_and_take(fill *fill) {
    TRY(back_addresses(fill));
    return take(fill);
}

/* Runs `step` with the marker at the place, if there is one. */
static snug_status at_place(fill *fill, place place, snug_status (*step)(__typeof__(fill))) {
    if (!place.holder) return SNUG_OK;
    TRY(tiling_stock(fill->heap));
    fill->marker = tiling_set_marker(fill->heap, place.holder, place.start);
    fill->supply.search.keep_from = place.start;
    fill->supply.search.keep_to = fill->end = place.start + fill->request->size;
    snug_status status = step(fill);
    tiling_remove_marker(fill->heap, fill->marker);
    return status;
}

snug_status fill_borrow(request *request, zone zone) {
    return at_place(&(fill){.request = request, .heap = request->heap},
                    placement_borrow(request, zone), take);
}

static uint64_t stale_bound(const backing *backing) {
    return STALE_AT_LEAST + STALE_PER_HANDLE * backing->handles.current;
}

/* From half of the bound on, each miss unmaps a few of the oldest stale aliases. */
static snug_status unmap_oldest(heap *heap) {
    backing *backing = &heap->backing;
    mapping *oldest = backing->oldest_stale;
    for (unsigned tried = 0;
         oldest &&
         backing->stale_count > stale_bound(backing) / (tried < STALE_UNMAPPED_A_MISS ? 2 : 1);
         tried++) {
        mapping *newer = oldest->previous;
        if (mapping_is_settled(&heap->lanes, oldest) && !is_segment(oldest->region))
            TRY(backing_unmap(backing, oldest));
        oldest = newer;
    }
    return SNUG_OK;
}

static snug_status begin(fill *fill, request *request, effort effort) {
    heap *heap = request->heap;
    budget *budget = request->budget;
    lane *lane = request->lane;
    room room;
    TRY(unmap_oldest(heap));
    TRY(budget_room(heap, &heap->backing.own, &room));
    /* A graph keeps its addresses, and memory on the host is too slow to make twice. */
    bool can_move =
        !lane->pool && !lane->captured && lane != &heap->lanes.common && !heap->backing.own.is_host;
    if (can_move && !request->spares_headroom) {
        budget_choose_zones(budget, heap, &room, request->size);
        if (heap_grows_mapped(heap)) request->zone = heap->zone_of_band[band_of(request->size)];
    }
    layout layout = budget_layout(budget, heap, &room, request->zone, request->size, can_move,
                                  request->spares_headroom);
    /* With a stream that makes no progress, aliases would otherwise pile up without end. */
    bool aliases = budget->aliasing && heap->backing.stale_count <= stale_bound(&heap->backing) &&
                   !lane->pool && !lane->captured && !lane->fence.relay &&
                   lane != &heap->lanes.common;
    *fill = (__typeof__(*fill)){
        .request = request,
        .heap = heap,
        .supply = {
            heap, budget, layout, effort.into_headroom ? room.all : room.outside_headroom,
            effort.exhaustive,
            .search = {.heap = heap,
                       .taker = aliases ? lane : NULL,
                       .largest_unsettled = layout.zone == ZONE_WHOLE ? request->size : layout.page,
                       .thorough = effort.thorough}}};
    return SNUG_OK;
}

snug_status fill_build(request *request, effort effort) {
    fill fill;
    place blank;
    TRY(begin(&fill, request, effort));
    const layout *layout = &fill.supply.layout;
    bool grows = request->size <= min_of(layout->slack, fill.supply.allowance);
    TRY(at_place(&fill, placement_beside(request, layout, grows, fill.supply.search),
                 back_and_take));
    if (!request->block && !fill.lacks_memory) {
        TRY(placement_blank(request, layout->zone, &blank));
        TRY(at_place(&fill, blank, back_and_take));
    }
    if (request->block) budget_note_block(request->budget, request->heap, layout, request->block);
    return SNUG_OK;
}

snug_status fill_ahead(heap *heap, budget *budget, uint64_t bytes) {
    request request = {.heap = heap,
                       .budget = budget,
                       .lane = &heap->lanes.common,
                       .size = bytes,
                       .zone = ZONE_LARGE};
    fill fill;
    place blank;
    TRY(begin(&fill, &request, (effort){0}));
    fill.supply.layout.slack = fill.supply.allowance = min_of(fill.supply.allowance, bytes);
    TRY(placement_blank(&request, ZONE_LARGE, &blank));
    return at_place(&fill, blank, back_addresses);
}
