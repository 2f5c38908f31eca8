#include "heap/frees.h"

#include "heap/tiling.h"

snug_status frees_record_use(span *block, lane *user) {
    for (const use *use = block->uses; use; use = use->next)
        if (use->lane == user) return SNUG_OK;
    use *fresh;
    TRY(NEW(fresh, 1));
    *fresh = (use){.next = block->uses, .lane = user, .block = block};
    block->uses = fresh;
    lane_hold(user);
    return SNUG_OK;
}

/* A lasting stream that is being captured can be marked later instead, and so can one that is out
 * of reach. */
static snug_status mark_at_free(heap *heap, lane *lane) {
    if (lane_is_out_of_reach(lane)) return SNUG_OK;
    snug_status status = fence_mark(&lane->fence, &heap->lanes.clock);
    return status == SNUG_ERROR_CAPTURE && lane->lasting ? SNUG_OK : status;
}

/* Work on an implicit stream of one context is not ordered before that of another. */
static bool changes_context(const lane *earlier, const lane *later) {
    return stream_is_implicit(earlier->fence.stream) &&
           earlier->fence.foreign_context != later->fence.foreign_context;
}

static snug_status mark_uses(heap *heap, span *block, const lane *owner) {
    for (use *use = block->uses; use; use = use->next) {
        lane *user;
        TRY(lanes_resolve_again(&heap->lanes, use->lane, &user));
        if (!changes_context(use->lane, user)) {
            lane_hold(user);
            lane_drop(use->lane);
            use->lane = user;
        }
        if (use->lane != owner) TRY(mark_at_free(heap, use->lane));
    }
    return SNUG_OK;
}

static void end_use(use *use) {
    lane_drop(use->lane);
    libc.free(use);
}

void frees_forget_use(span *block, CUstream user) {
    use **link = &block->uses;
    while (*link && (*link)->lane->fence.stream != user) link = &(*link)->next;
    use *found = *link;
    if (!found) return;
    *link = found->next;
    end_use(found);
}

static void begin_pending(heap *heap, span *block, lane *owner, uint64_t stamp) {
    block->state = SPAN_PENDING;
    block->lane = owner;
    block->stamp = stamp;
    lane_hold(owner);
    heap->pending.bytes += block->size;
    heap->pending.blocks++;
}

static void end_pending(heap *heap, span *block) {
    heap->pending.bytes -= block->size;
    heap->pending.blocks--;
    lane_drop(block->lane);
    heap_give(heap, block, block->lane, block->stamp);
}

/* Puts the block's uses into their lanes' queues, and counts them in `awaited`. */
static void await_uses(span *block, const lane *owner) {
    block->awaited = 0;
    for (use *use = block->uses, *next; use; use = next) {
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
    block->uses = NULL;
}

snug_status frees_free(heap *heap, span **link, lane *owner) {
    uint64_t stamp = heap->lanes.clock;
    if (changes_context((*link)->lane, owner)) TRY(frees_record_use(*link, (*link)->lane));
    TRY(mark_uses(heap, *link, owner));
    if (!owner->lasting || ((*link)->uses && !owner->pool)) TRY(mark_at_free(heap, owner));

    span *block = heap_forget(heap, link);
    lane_drop(block->lane);
    await_uses(block, owner);
    if (block->awaited)
        begin_pending(heap, block, owner, stamp);
    else
        heap_give(heap, block, owner, stamp);
    return SNUG_OK;
}

void frees_free_unfenced(heap *heap, span **link) {
    span *block = heap_forget(heap, link);
    lane_drop(block->lane);
    block->awaited = 0;
    begin_pending(heap, block, block->lane, heap->lanes.clock);
    block->next = heap->pending.unfenced;
    heap->pending.unfenced = block;
}

static bool lacks_mark(const span *block, const lane *lane) {
    return !lane->lasting && lane->fence.marked < block->stamp;
}

/* Gives whether all of the block's transient lanes have been marked since its free. */
static bool has_all_marks(const span *block) {
    for (const use *use = block->uses; use; use = use->next)
        if (lacks_mark(block, use->lane)) return false;
    return !lacks_mark(block, block->lane);
}

/* Without identities, the handle may be that of a new stream. With further contexts, the free may
 * have been meant in the order of another one's default stream. */
snug_status frees_fence_late(heap *heap, lane *seen) {
    const span *newest = heap->pending.unfenced;
    if (!newest || !driver.cuStreamGetId || heap->lanes.has_other_contexts) return SNUG_OK;
    if (lacks_mark(newest, seen)) TRY(mark_at_free(heap, seen));
    for (span **link = &heap->pending.unfenced, *block; (block = *link);) {
        if (!has_all_marks(block)) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        await_uses(block, block->lane);
        if (!block->awaited) end_pending(heap, block);
    }
    return SNUG_OK;
}

void frees_end_unfenced(heap *heap, uint64_t stamp) {
    for (span **link = &heap->pending.unfenced, *block; (block = *link);) {
        if (block->stamp > stamp) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        for (use *use = block->uses, *next; use; use = next) {
            next = use->next;
            end_use(use);
        }
        lane_drop(block->lane);
        if (!block->lane->pool) block->lane = &heap->lanes.common;
        block->stamp = 0;
        end_pending(heap, block);
    }
}

void frees_end_due(heap *heap) {
    for (lane *user = heap->lanes.all; user && heap->pending.blocks; user = user->next)
        while (user->first_awaited && user->first_awaited->block->stamp <= user->fence.passed) {
            use *use = user->first_awaited;
            span *block = use->block;
            user->first_awaited = use->next;
            end_use(use);
            if (!--block->awaited) end_pending(heap, block);
        }
}

snug_status frees_settle(heap *heap) {
    TRY(lanes_poll(&heap->lanes));
    frees_end_due(heap);
    return SNUG_OK;
}

snug_status frees_collect_lanes(heap *heap) {
    lanes *lanes = &heap->lanes;
    if (!lanes_crowded(lanes)) return SNUG_OK;
    TRY(frees_settle(heap));
    for (mapping *stale = heap->backing.stale; stale; stale = stale->next)
        if (stale->lane && mapping_is_settled(lanes, stale)) {
            lane_drop(stale->lane);
            stale->lane = NULL;
        }
    for (lane *lane = lanes->all, *next; lane; lane = next) {
        next = lane->next;
        if (lane->lasting || lane->references) continue;
        tiling_disown_free(heap, lane, lanes_settled(lanes, lane));
        if (lane_has_free(lane)) continue;
        tiling_disown_vacancies(heap, lane);
        lanes_destroy(lanes, lane);
    }
    lanes->count_after_collection = lanes->count;
    return SNUG_OK;
}
