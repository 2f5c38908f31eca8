/* One device's heap, and its warm path: blocks cut from and returned to a lane's free spans. */
#ifndef SNUG_HEAP_H
#define SNUG_HEAP_H

#include "address/block_table.h"
#include "base/lock.h"
#include "heap/account.h"
#include "insight/timeline.h"
#include "policy/budget.h"
#include "policy/lifetimes.h"

/* The lock guards everything here. No thread holds two heaps' locks, or waits for the device with
 * one. backing.held == live + pending + backed free bytes + loose handles + backing.releasing. */
typedef struct {
    lock lock;
    span_pool spans;
    block_table blocks;
    usage usage;
    bool watched;     /* by a trace, or for lifetimes */
    bool overflowing; /* then no block takes the warm path */
    /* While a call waits for the device, free spans stamped below this do not join newer ones, or
     * a busy thread could keep them from ever settling. Otherwise 0. */
    uint64_t sealed_below;
    account accounts[SNUG_ACCOUNTS];
    uint64_t pending, pending_blocks, failures, waits, waiting_calls, surveys;
    struct pool *pools;
    unsigned begun_pools;
    bool aliasing, synchronizing;
    int ordinal;
    lifetimes *lifetimes; /* NULL without overflow */
    uint64_t capacity, overflowed_at, overflow_calls;
    uint64_t traced_held, silent_until;
    lanes lanes;
    backing backing;
    budget budget;
    timeline timeline;
} heap;

WARM uint64_t heap_block_size(uint64_t requested) { return round_up(requested, SNUG_ALIGNMENT); }

/* These tell the trace, the timeline and the lifetimes. */
void heap_watch_birth(heap *heap, span *block);
void heap_watch_death(heap *heap, const span *block);
void heap_watch_held(heap *heap);

/* Whether heap_take can run without asking the host for memory. */
WARM bool heap_is_stocked(const heap *heap) {
    return heap->spans.spare_count && heap->blocks.count < heap->blocks.capacity;
}

/* Takes the first `size` bytes of a free span that is ready for them. They are then on no list. */
WARM span *heap_carve(heap *heap, span *source, uint64_t size) {
    free_index *index = &source->lane->free[source->zone];
    if (source->size == size) {
        index_remove(index, source);
        return source;
    }
    span *front = span_split(&heap->spans, source, size);
    index_resize(index, source);
    return front;
}

WARM span *heap_take(heap *heap, span *source, lane *lane, uint64_t requested,
                     snug_account account) {
    uint64_t size = heap_block_size(requested);
    span *block = heap_carve(heap, source, size);
    block->lane = lane;
    block->state = SPAN_LIVE;
    block->requested = requested;
    block->uses = NULL;
    block->account = (uint8_t)account;
    if (account) account_add(&heap->accounts[account], block);
    block_table_insert(&heap->blocks, block);
    heap->usage.live += size;
    block->born = heap->usage.allocated;
    heap->usage.allocated += size;
    heap->usage.requested += requested;
    heap->usage.peak_requested = max_of(heap->usage.peak_requested, heap->usage.requested);
    if (UNLIKELY(heap->usage.allocations++ % ALLOCATIONS_PER_POINT == 0 || heap->watched))
        heap_watch_birth(heap, block);
    return block;
}

/* Ends the life of the block that `link` points to. It is then on no list, and its uses are lost.
 */
WARM span *heap_forget(heap *heap, span **link) {
    span *block = *link;
    if (UNLIKELY(heap->watched)) heap_watch_death(heap, block);
    block_table_remove(&heap->blocks, link);
    heap->usage.live -= block->size;
    heap->usage.requested -= block->requested;
    if (block->account) account_remove(&heap->accounts[block->account], block);
    block->ready = block->size;
    return block;
}

WARM bool heap_can_join(const heap *heap, const span *freed, const span *neighbour) {
    return neighbour->state == SPAN_FREE && neighbour->lane == freed->lane &&
           (LIKELY(!heap->sealed_below) || freed->lane->pool ||
            (neighbour->stamp < heap->sealed_below) == (freed->stamp < heap->sealed_below));
}

/* Makes a span that is on no list, with `ready` set, a free span of `lane`. Gives the span it
 * became part of. */
WARM span *heap_give(heap *heap, span *freed, lane *lane, uint64_t stamp) {
    free_index *index = &lane->free[freed->zone];
    span *before = freed->before, *after = freed->after;
    freed->state = SPAN_FREE;
    freed->lane = lane;
    freed->stamp = stamp;
    bool joins_before = heap_can_join(heap, freed, before);
    bool joins_after = heap_can_join(heap, freed, after);
    if (!joins_before && !joins_after) {
        index_insert(index, freed);
        return freed;
    }
    span *kept = joins_after ? after : before;
    span_join(&heap->spans, kept, freed);
    if (joins_before && joins_after) {
        index_remove(index, before);
        span_join(&heap->spans, kept, before);
    }
    index_resize(index, kept);
    return kept;
}

/* Marks the account as used, and brings the budget up to date with the accounts' limits. */
void heap_open_account(heap *heap, snug_account opened);

/* As heap_give, for a stamp that may be settled already. */
span *heap_give_late(heap *heap, span *freed, lane *lane, uint64_t stamp);

/* Adds free addresses of `lane`, with nothing behind them yet, from the region's top up to `top`.
 * Gives the span that they are part of. */
snug_status heap_raise_top(heap *heap, lane *lane, region *region, uint64_t top, span **last);

/* Adds a segment as one free span of `lane`; see backing_create_segment. */
snug_status heap_add_segment(heap *heap, lane *lane, zone zone, uint64_t size, void *given,
                             span **added);

/* Cuts a free span in two at `address`, and keeps its upper part. The
 * lock must not be left before a block starts there or heap_rejoin has been called. */
snug_status heap_cut(heap *heap, span *upper, uint64_t address);

/* Frees the block that `link` points to in the order of `owner`, behind its recorded uses. */
snug_status heap_free(heap *heap, span **link, lane *owner);

snug_status heap_record_use(span *block, lane *user);

/* Polls the streams, frees the pending blocks that are due, and moves the settled memory of every
 * lane but `keeper`, which may be NULL, to the shared lane. */
snug_status heap_settle(heap *heap, const lane *keeper);

/* Moves the lane's free spans that are stamped up to `newest` to the shared lane. Gives their size.
 */
uint64_t heap_share(heap *heap, lane *lane, uint64_t newest);

/* Gives `taker` all shared memory, so that it joins the taker's own. */
void heap_adopt_shared(heap *heap, lane *taker);

/* Joins the lane's free spans that `sealed_below` kept apart. */
void heap_rejoin(heap *heap, lane *lane);

/* Drops the lanes of streams that have left nothing behind, once there are many. */
snug_status heap_collect_lanes(heap *heap);

#endif
