#include "insight/invariants.h"

#include "heap/pool.h"

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(SNUG_ERROR_CORRUPT, "the heap is corrupt: %s does not hold", #condition);  \
    } while (0)

/* Counted by walking the addresses, then compared with the lists and counters. */
typedef struct {
    uint64_t bytes[SPAN_EDGE], spans[SPAN_EDGE];
    uint64_t requested, active_mappings, stale_mappings, address_space, awaited, references, pooled;
} totals;

static snug_status check_mapping(const span *span, const mapping *found, totals *totals) {
    const mapping *listed = found->handle->mappings;
    while (listed && listed != found) listed = listed->sibling;
    REQUIRE(listed && found->region == span->region);
    REQUIRE(mapping_is_active(found) == (span->state != SPAN_VACANT));
    if (mapping_is_active(found)) {
        REQUIRE(found->accessible);
        totals->active_mappings += found->address >= span->address;
        return SNUG_OK;
    }
    REQUIRE(span->address <= found->address && mapping_end(found) <= span_end(span));
    totals->stale_mappings++;
    if (found->lane) totals->references += !found->lane->lasting;
    return SNUG_OK;
}

static snug_status check_backing(const heap *heap, const span *span, totals *totals) {
    uint64_t backed_until = span->address;
    MAPPINGS_EACH (found, &heap->backing, span->region, span->address,
                   min_of(span_end(span), span->region->used_until)) {
        TRY(check_mapping(span, found, totals));
        if (found->address <= backed_until) backed_until = mapping_end(found);
    }
    if (span->state == SPAN_VACANT)
        REQUIRE((span->address | span->size) % heap_granule(heap) == 0 &&
                span->after->state != SPAN_VACANT);
    else
        REQUIRE(backed_until >= span_end(span));
    totals->bytes[span->state] += span->size;
    return SNUG_OK;
}

static snug_status check_span(const heap *heap, const span *span, totals *totals) {
    REQUIRE(span->state < SPAN_EDGE && span->after->before == span);
    REQUIRE(span->size && span->size % SNUG_ALIGNMENT == 0 && span->address % SNUG_ALIGNMENT == 0);
    totals->spans[span->state]++;
    if (span->lane->pool && span->state != SPAN_VACANT) totals->pooled += span->size;
    if (span->state == SPAN_LIVE || span->state == SPAN_PENDING) {
        totals->references += !span->lane->lasting;
        for (const use *use = span->uses; use; use = use->next)
            totals->references += !use->lane->lasting;
    }
    if (span->state == SPAN_LIVE) {
        REQUIRE(*block_table_find(&heap->blocks, span->address) == span);
        REQUIRE(heap_block_size(span->requested) == span->size);
        totals->requested += span->requested;
    } else {
        REQUIRE(span->stamp <= heap->lanes.clock);
    }
    REQUIRE(span->zone == span->region->zone ||
            (span->state != SPAN_VACANT && zone_may_be_rezoned(span->zone)));
    if (span->state == SPAN_FREE) REQUIRE(heap->has_seams || !heap_are_kin(span, span->after));
    if (span->state == SPAN_PENDING) totals->awaited += span->awaited;
    return check_backing(heap, span, totals);
}

static snug_status check_region(const heap *heap, const region *region, totals *totals) {
    uint64_t at = region->base;
    totals->address_space += region->size;
    if (is_segment(region) &&
        region->edge.after == &region->edge) { /* it is about to be released */
        REQUIRE(!mapping_is_active(region->by_granule[0]));
        totals->stale_mappings++;
        return SNUG_OK;
    }
    for (const span *span = region->edge.after; span != &region->edge; span = span->after) {
        REQUIRE(span->address == at && span->region == region);
        TRY(check_span(heap, span, totals));
        at += span->size;
    }
    REQUIRE(at == region->base + region->size);
    return SNUG_OK;
}

static snug_status check_list(const span *head, const lane *lane, zone zone, span_state state,
                              totals *totals) {
    for (const span *span = head; span; span = span->next) {
        REQUIRE(span->state == state && span->lane == lane && span->zone == zone);
        REQUIRE(span_class(span) == span_class(head) && class_of(span->size) == span_class(span));
        REQUIRE((span->next ? span->next : head)->previous == span);
        REQUIRE(!span->next || span->size_class <= span->next->size_class); /* searched ones last */
        REQUIRE(lane->lasting || span->stamp <= lane->fence.marked);
        totals->spans[state]--;
    }
    return SNUG_OK;
}

static snug_status check_index(const span_index *index, const lane *lane, zone zone,
                               span_state state, totals *totals) {
    for (unsigned word = 0; word < CLASS_WORDS; word++)
        REQUIRE(!index->words[word] == !(index->summary >> word & 1));
    for (unsigned size_class = 0; size_class < CLASS_COUNT && index->summary; size_class++) {
        const span *head = index->heads[size_class];
        REQUIRE(!head == !(index->words[size_class / 64] >> size_class % 64 & 1));
        REQUIRE(!head || span_class(head) == size_class);
        TRY(check_list(head, lane, zone, state, totals));
    }
    return SNUG_OK;
}

/* Takes what the lane accounts for off the totals. */
static snug_status check_lane(const lane *lane, totals *totals) {
    for (zone zone = 0; zone < ZONES; zone++)
        TRY(check_index(&lane->free[zone], lane, zone, SPAN_FREE, totals));
    for (zone zone = 0; zone < MAPPED_ZONES; zone++)
        TRY(check_index(&lane->vacant[zone], lane, zone, SPAN_VACANT, totals));
    for (const use *use = lane->first_awaited; use; use = use->next) {
        REQUIRE(use->lane == lane && use->block->state == SPAN_PENDING);
        totals->awaited--;
        totals->references += !lane->lasting;
    }
    REQUIRE(lane->fence.passed <= lane->fence.marked);
    REQUIRE((lane->fence.passed == lane->fence.marked) == !lane->fence.count);
    totals->references -= lane->references;
    return SNUG_OK;
}

snug_status invariants_check(const heap *heap, bool calls_under_way) {
    const backing *backing = &heap->backing;
    totals totals = {0};
    for (const region *region = backing->regions; region; region = region->next)
        TRY(check_region(heap, region, &totals));
    TRY(check_lane(&heap->lanes.common, &totals));
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        TRY(check_lane(lane, &totals));
    for (const pool *pool = heap->pools.all; pool; pool = pool->next) {
        totals.pooled -= pool->bytes;
        for (const lane *lane = pool->lanes; lane; lane = lane->next)
            TRY(check_lane(lane, &totals));
    }
    REQUIRE(totals.pooled == 0);
    REQUIRE(totals.spans[SPAN_FREE] == 0 && totals.spans[SPAN_VACANT] == 0 && totals.awaited == 0);
    REQUIRE(totals.references == 0 || calls_under_way);
    REQUIRE(backing->stale_count == totals.stale_mappings);
    for (const mapping *stale = backing->stale; stale; stale = stale->next, totals.stale_mappings--)
        REQUIRE(!mapping_is_active(stale));
    REQUIRE(totals.stale_mappings == 0);

    uint64_t loose_bytes = 0, loose_count = 0;
    for (const handle *handle = backing->loose; handle; handle = handle->next, loose_count++) {
        REQUIRE(!handle->active);
        loose_bytes += handle->size;
    }
    REQUIRE(backing->releasing || backing->handles.current == totals.active_mappings + loose_count);
    REQUIRE(backing->mapping_count == totals.active_mappings + backing->stale_count);
    REQUIRE(backing->address_space == totals.address_space);
    REQUIRE(heap->blocks.count == totals.spans[SPAN_LIVE] &&
            heap->usage.requested == totals.requested);
    REQUIRE(heap->usage.live == totals.bytes[SPAN_LIVE] &&
            heap->pending.bytes == totals.bytes[SPAN_PENDING]);
    REQUIRE(backing->held.current == heap->usage.live + heap->pending.bytes +
                                         totals.bytes[SPAN_FREE] + loose_bytes +
                                         backing->releasing);
    return SNUG_OK;
}
