#include "heap/heap.h"

void heap_open_account(heap *heap, snug_account opened) {
    uint64_t sum = 0;
    heap->accounts[opened].used = true;
    for (const account *each = heap->accounts; each < heap->accounts + SNUG_ACCOUNTS; each++)
        if (each->used) sum += min_of(each->limit, heap->budget.device_bytes);
    heap->budget.framework_limit = sum;
}

span *heap_give_late(heap *heap, span *freed, lane *lane, uint64_t stamp) {
    lane->unshared_from = min_of(lane->unshared_from, stamp);
    return heap_give(heap, freed, lane, stamp);
}

snug_status heap_raise_top(heap *heap, lane *lane, region *region, uint64_t top, span **last) {
    TRY(span_reserve(&heap->spans, 1));
    span *fresh = span_new(&heap->spans), *below = region->edge.before;
    *fresh = (span){.address = region->top,
                    .size = top - region->top,
                    .before = below,
                    .after = &region->edge,
                    .zone = region->zone,
                    .region = region};
    below->after = region->edge.before = fresh;
    region->top = top;
    *last = heap_give_late(heap, fresh, lane, 0);
    if (below->state == SPAN_FREE) index_resize(&below->lane->free[below->zone], below);
    return SNUG_OK;
}

snug_status heap_add_segment(heap *heap, lane *lane, zone zone, uint64_t size, void *given,
                             span **added) {
    mapping *whole;
    TRY(span_reserve(&heap->spans, 1));
    TRY(backing_create_segment(&heap->backing, zone, size, given, &whole));
    backing_activate(&heap->backing, whole);
    TRY(heap_raise_top(heap, lane, whole->region, mapping_end(whole), added));
    (*added)->ready = size;
    return SNUG_OK;
}

snug_status heap_cut(heap *heap, span *upper, uint64_t address) {
    TRY(span_reserve(&heap->spans, 1));
    uint64_t ready = upper->ready;
    span *lower = span_split(&heap->spans, upper, address - upper->address);
    lower->state = SPAN_FREE;
    lower->stamp = upper->stamp;
    lower->ready = min_of(ready, lower->size);
    upper->ready = ready - lower->ready;
    index_resize(&upper->lane->free[upper->zone], upper);
    index_insert(&upper->lane->free[upper->zone], lower);
    return SNUG_OK;
}

snug_status heap_record_use(span *block, lane *user) {
    for (const use *use = block->uses; use; use = use->next)
        if (use->lane == user) return SNUG_OK;
    use *fresh;
    TRY(NEW(fresh, 1));
    *fresh = (use){.next = block->uses, .lane = user, .block = block};
    block->uses = fresh;
    lane_hold(user);
    return SNUG_OK;
}

/* A lasting stream that is being captured can be marked later instead. */
static snug_status mark_at_free(heap *heap, lane *lane) {
    snug_status status = fence_mark(&lane->fence, &heap->lanes.clock);
    return status == SNUG_ERROR_CAPTURE && lane->lasting ? SNUG_OK : status;
}

static snug_status mark_uses(heap *heap, span *block, const lane *owner) {
    for (use *use = block->uses; use; use = use->next) {
        lane *user;
        TRY(lanes_resolve_again(&heap->lanes, use->lane, &user));
        lane_hold(user);
        lane_drop(use->lane);
        use->lane = user;
        if (user != owner) TRY(mark_at_free(heap, user));
    }
    return SNUG_OK;
}

static void end_use(use *use) {
    lane_drop(use->lane);
    libc.free(use);
}

snug_status heap_free(heap *heap, span **link, lane *owner) {
    uint64_t stamp = heap->lanes.clock;
    TRY(mark_uses(heap, *link, owner));
    if (!owner->lasting || ((*link)->uses && !owner->pool)) TRY(mark_at_free(heap, owner));

    use *uses = (*link)->uses;
    span *block = heap_forget(heap, link);
    lane_drop(block->lane);
    block->awaited = 0;
    for (use *use = uses, *next; use; use = next) {
        lane *user = use->lane;
        next = use->next;
        if (user == owner) {
            end_use(use);
            continue;
        }
        use->next = NULL;
        *(user->first_awaited ? &user->last_awaited->next : &user->first_awaited) = use;
        user->last_awaited = use;
        block->awaited++;
    }
    if (!block->awaited) {
        heap_give_late(heap, block, owner, stamp);
        return SNUG_OK;
    }
    block->state = SPAN_PENDING;
    block->lane = owner;
    block->stamp = stamp;
    lane_hold(owner);
    heap->pending += block->size;
    heap->pending_blocks++;
    return SNUG_OK;
}

static void free_due_blocks(heap *heap, lane *user) {
    while (user->first_awaited && user->first_awaited->block->stamp <= user->fence.passed) {
        use *use = user->first_awaited;
        span *block = use->block;
        user->first_awaited = use->next;
        end_use(use);
        if (--block->awaited) continue;
        heap->pending -= block->size;
        heap->pending_blocks--;
        lane_drop(block->lane);
        heap_give_late(heap, block, block->lane, block->stamp);
    }
}

/* Moves the free spans of `from` that are stamped up to `newest`. */
static uint64_t move_free_spans(heap *heap, lane *from, lane *to, uint64_t newest) {
    uint64_t bytes = 0;
    for (zone zone = 0; zone < ZONES; zone++) {
        free_index *index = &from->free[zone];
        span *moving = NULL;
        for (span *each = index_from(index, 0), *next; each; each = next) {
            next = index_after(index, each);
            if (each->stamp > newest) continue;
            index_remove(index, each);
            each->state = SPAN_PENDING; /* so that no neighbour joins it meanwhile */
            each->next = moving;
            moving = each;
            bytes += each->size;
        }
        for (span *next; moving; moving = next) {
            next = moving->next;
            heap_give_late(heap, moving, to, from == to ? moving->stamp : 0);
        }
    }
    return bytes;
}

uint64_t heap_share(heap *heap, lane *lane, uint64_t newest) {
    return move_free_spans(heap, lane, &heap->lanes.shared, newest);
}

snug_status heap_settle(heap *heap, const lane *keeper) {
    lanes *lanes = &heap->lanes;
    TRY(lanes_poll(lanes));
    for (lane *lane = lanes->all; lane; lane = lane->next) free_due_blocks(heap, lane);
    for (lane *lane = lanes->all; lane; lane = lane->next) {
        uint64_t settled = lane->pinned ? 0 : lanes_settled(lanes, lane);
        if (lane == keeper || settled < lane->unshared_from) continue;
        heap_share(heap, lane, settled);
        lane->unshared_from = settled + 1;
    }
    return SNUG_OK;
}

void heap_adopt_shared(heap *heap, lane *taker) {
    move_free_spans(heap, &heap->lanes.shared, taker, 0);
}

void heap_rejoin(heap *heap, lane *lane) { move_free_spans(heap, lane, lane, UINT64_MAX); }

snug_status heap_collect_lanes(heap *heap) {
    if (!lanes_crowded(&heap->lanes)) return SNUG_OK;
    TRY(heap_settle(heap, NULL));
    for (mapping *stale = heap->backing.stale; stale; stale = stale->next)
        if (stale->lane && mapping_is_settled(&heap->lanes, stale)) {
            lane_drop(stale->lane);
            stale->lane = NULL;
        }
    lanes_collect(&heap->lanes);
    return SNUG_OK;
}
