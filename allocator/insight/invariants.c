#include "insight/invariants.h"

#include "policy/pool.h"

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

static snug_status check_mapping(const heap *heap, const span *span, const mapping *found,
                                 totals *totals) {
    const mapping *listed = found->handle->mappings;
    while (listed && listed != found) listed = listed->sibling;
    REQUIRE(listed && found->region == span->region);
    REQUIRE(heap->aliasing || !found->handle->mappings->sibling);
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
    uint64_t ready = span->state == SPAN_LIVE ? span->size : span->ready;
    REQUIRE(ready == span->size || (span->state == SPAN_FREE && ready < span->size));
    for (uint64_t at = span->address, end; at < span_end(span); at = end) {
        const mapping *found = backing_mapping_at(&heap->backing, span->region, at);
        end = found ? min_of(mapping_end(found), span_end(span)) : at + heap->backing.granule;
        if (found) {
            REQUIRE(found->address <= at && at < end);
            TRY(check_mapping(heap, span, found, totals));
        }
        if (found && mapping_is_active(found))
            totals->bytes[span->state] += end - at;
        else
            REQUIRE(at >= span->address + ready && at % heap->backing.granule == 0);
    }
    return SNUG_OK;
}

static snug_status check_span(const heap *heap, const span *span, totals *totals) {
    REQUIRE(span->state < SPAN_EDGE && span->after->before == span);
    REQUIRE(span->size && span->size % SNUG_ALIGNMENT == 0 && span->address % SNUG_ALIGNMENT == 0);
    totals->spans[span->state]++;
    if (span->lane->pool) totals->pooled += span->size;
    if (span->lane->pool && span->state == SPAN_FREE) REQUIRE(span->ready == span->size);
    if (span->state != SPAN_FREE) totals->references += !span->lane->lasting;
    if (span->state == SPAN_LIVE) {
        REQUIRE(*block_table_find(&heap->blocks, span->address) == span);
        REQUIRE(heap_block_size(span->requested) == span->size);
        totals->requested += span->requested;
        for (const use *use = span->uses; use; use = use->next)
            totals->references += !use->lane->lasting;
    } else {
        REQUIRE(span->stamp <= heap->lanes.clock);
    }
    if (span->state == SPAN_FREE)
        REQUIRE(heap->waiting_calls || !heap_can_join(heap, span, span->after));
    if (span->state == SPAN_PENDING) totals->awaited += span->awaited;
    return check_backing(heap, span, totals);
}

static snug_status check_region(const heap *heap, const region *region, totals *totals) {
    uint64_t at = region->base;
    for (const span *span = region->edge.after; span != &region->edge; span = span->after) {
        REQUIRE(span->address == at && span->region == region);
        TRY(check_span(heap, span, totals));
        at += span->size;
    }
    REQUIRE(at == region->top && at <= region->base + region->size);
    totals->address_space += region->size;
    return SNUG_OK;
}

/* Takes what the lane accounts for off the totals. */
static snug_status check_lane(const lane *lane, totals *totals) {
    for (zone zone = 0; zone < ZONES; zone++) {
        const free_index *index = &lane->free[zone];
        for (unsigned word = 0; word < CLASS_WORDS; word++)
            REQUIRE(!index->words[word] == !(index->summary >> word & 1));
        for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
            REQUIRE(!index->heads[size_class] ==
                    !(index->words[size_class / 64] >> size_class % 64 & 1));
            for (const span *span = index->heads[size_class]; span; span = span->next) {
                REQUIRE(span->state == SPAN_FREE && span->lane == lane && span->zone == zone);
                REQUIRE(span->size_class == size_class && class_of_span(span) == size_class);
                REQUIRE(span->stamp >= lane->unshared_from);
                REQUIRE(lane->lasting || span->stamp <= lane->fence.marked);
                totals->spans[SPAN_FREE]--;
            }
        }
    }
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

snug_status invariants_check(const heap *heap) {
    const backing *backing = &heap->backing;
    totals totals = {0};
    for (const region *region = backing->regions; region; region = region->next)
        TRY(check_region(heap, region, &totals));
    TRY(check_lane(&heap->lanes.shared, &totals));
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        TRY(check_lane(lane, &totals));
    for (const pool *pool = heap->pools; pool; pool = pool->next) {
        totals.pooled -= pool->bytes;
        for (const lane *lane = pool->lanes; lane; lane = lane->next)
            TRY(check_lane(lane, &totals));
    }
    REQUIRE(totals.pooled == 0 || backing->releasing);
    REQUIRE(totals.spans[SPAN_FREE] == 0 && totals.awaited == 0);
    REQUIRE(totals.references == 0 || heap->waiting_calls || heap->synchronizing ||
            heap->overflow_calls || backing->releasing);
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
            heap->pending == totals.bytes[SPAN_PENDING]);
    REQUIRE(backing->held.current == heap->usage.live + heap->pending + totals.bytes[SPAN_FREE] +
                                         loose_bytes + backing->releasing);
    return SNUG_OK;
}
