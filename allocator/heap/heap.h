/* One device's heap, and its warm path: blocks cut from and returned to a lane's free spans. */
#ifndef SNUG_HEAP_H
#define SNUG_HEAP_H

#include "address/block_table.h"
#include "heap/account.h"
#include "memory/backing.h"

/* `allocated` and `allocations` only ever grow, and serve as clocks. */
typedef struct {
    uint64_t live, requested, peak_requested, allocated, allocations;
} usage;

/* Freed blocks that no lane may have yet. */
typedef struct {
    uint64_t bytes, blocks;
    span *unfenced; /* freed during a capture, so that only a synchronisation shows them unused */
} pending;

typedef struct {
    uint64_t device_bytes;
    uint64_t user, frameworks; /* SNUG_LIMIT, and the sum of the accounts' own limits */
    uint64_t preallocated;
} limits;

typedef struct {
    struct pool *all;
    unsigned captures;      /* that have been announced and have not ended */
    uint64_t last_ended_at; /* the bytes that had been allocated when a capture last ended */
    bool synchronizing;     /* a thread has left the lock to synchronise the device */
} pools;

/* Why no block may take the warm path at present. */
typedef enum {
    DETOUR_OVERFLOWING = 1,
    DETOUR_PAUSED = 8,
    DETOUR_OVER_LIMIT = 2, /* more is held than a lowered limit allows */
    DETOUR_UPKEEP = 4      /* the next caller is to mark the streams, and see to the headroom */
} detour;

/* Why the watcher hears of every block. */
typedef enum {
    WATCHED_FOR_TRACE = 1,
    WATCHED_FOR_OVERFLOW = 2,
    WATCHED_FOR_IDLE_RELEASE = 4,
    WATCHED_FOR_HEADROOM = 8
} watch_reason;

/* Lets the layers below see blocks come and go. Both are called with the lock held. */
typedef struct heap heap;
typedef struct {
    void (*born)(heap *heap, span *block);
    void (*dying)(heap *heap, const span *block);
} heap_watcher;

/* Even an unwatched heap tells of one birth in this many, of the block that passes
 * `sampling.due_at`, and of the end of a block that has a site. */
enum { BIRTHS_PER_SAMPLE = 1024 };

/* The lock guards everything here. No thread holds two heaps' locks, or waits for the device with
 * one. backing.held == live + pending + free spans + loose handles + backing.releasing. */
struct heap {
    lock lock;
    span_pool spans;
    block_table blocks;
    usage usage;
    struct {
        uint64_t due_at, chosen, stretch_end; /* in bytes allocated; see insight/ledger.c */
    } sampling;
    uint8_t watched, detours; /* sets of watch_reason and of detour */
    uint8_t zone_of_band[SIZE_BANDS];
    /* While a call waits for the device, free spans stamped below this do not join newer ones, or
     * a busy thread could keep them from ever settling. Otherwise 0. */
    uint64_t sealed_below;
    bool has_seams; /* the seal has kept some spans apart */
    const heap_watcher *watcher;
    account accounts[SNUG_ACCOUNTS];
    int ordinal;
    pending pending;
    limits limits;
    pools pools;
    backing backing;
    lanes lanes;
};

WARM uint64_t heap_block_size(uint64_t requested) { return round_up(requested, SNUG_ALIGNMENT); }
static inline uint64_t heap_granule(const heap *heap) { return heap->backing.own.granule; }

/* The most that may be held. A user's allocator may have more than the device, since it can put its
 * memory to sleep, so only a limit that someone has set counts that memory. */
static inline uint64_t heap_limit(const heap *heap) {
    uint64_t chosen = min_of(heap->limits.user, heap->limits.frameworks);
    return chosen < heap->limits.device_bytes ? chosen
                                              : heap->limits.device_bytes + heap->backing.foreign;
}

static inline bool heap_grows_mapped(const heap *heap) {
    return heap->zone_of_band[0] == ZONE_SMALL;
}

static inline void heap_set_detour(heap *heap, detour reason, bool applies) {
    heap->detours = (uint8_t)(applies ? heap->detours | reason : heap->detours & ~reason);
}

static inline void heap_set_watched(heap *heap, watch_reason reason, bool applies) {
    heap->watched = (uint8_t)(applies ? heap->watched | reason : heap->watched & ~reason);
}

/* Whether heap_take can run without asking the host for memory. */
WARM bool heap_is_stocked(const heap *heap) {
    return heap->spans.spare_count && heap->blocks.count < heap->blocks.capacity;
}

/* The lane's smallest free span of the zone that holds `size`, if it is a scrap: the block would
 * lie only on handles that other spans share, and so pin none that could move. Otherwise NULL. */
span *heap_find_scrap(const heap *heap, const lane *lane, zone zone, uint64_t size);

/* The lane's free span that suits a block of this zone best, or NULL. */
WARM span *heap_find(const heap *heap, const lane *lane, zone zone, uint64_t size) {
    span *found;
    if (UNLIKELY(zone == ZONE_LARGE_SEGMENTS)) return index_find_best(&lane->free[zone], size);
    if (size >= LEAST_WHOLE_BYTES &&
        (found = index_find_exact(&lane->free[ZONE_WHOLE], size, PROBES)))
        return found;
    /* What large blocks have left of their pages serves nothing else once the device is nearly
     * full. */
    if (UNLIKELY(zone == ZONE_FINE) && (found = heap_find_scrap(heap, lane, ZONE_LARGE, size)))
        return found;
    return index_find(&lane->free[zone], size);
}

/* Makes a block of the first bytes of a free span. */
WARM span *heap_take(heap *heap, span *source, uint64_t requested, snug_account account) {
    uint64_t size = heap_block_size(requested);
    span_index *index = &source->lane->free[source->zone];
    span *block = source;
    if (source->size == size) {
        index_remove(index, source);
    } else {
        block = span_split(&heap->spans, source, size);
        index_resize(index, source);
    }
    block->state = SPAN_LIVE;
    block->requested = requested;
    block->uses = NULL;
    block->site = 0;
    block->account = (uint8_t)account;
    block->marks = 0;
    if (account) account_add(&heap->accounts[account], block);
    block_table_insert(&heap->blocks, block);
    heap->usage.live += size;
    block->born = heap->usage.allocated;
    heap->usage.allocated += size;
    heap->usage.requested += requested;
    heap->usage.peak_requested = max_of(heap->usage.peak_requested, heap->usage.requested);
    if (UNLIKELY(heap->usage.allocations++ % BIRTHS_PER_SAMPLE == 0 || heap->watched ||
                 heap->usage.allocated > heap->sampling.due_at))
        heap->watcher->born(heap, block);
    return block;
}

/* Ends the life of the block that `link` points to. It is then on no list. */
WARM span *heap_forget(heap *heap, span **link) {
    span *block = *link;
    if (UNLIKELY(heap->watched | block->site)) heap->watcher->dying(heap, block);
    block_table_remove(&heap->blocks, link);
    heap->usage.live -= block->size;
    heap->usage.requested -= block->requested;
    if (block->account) account_remove(&heap->accounts[block->account], block);
    return block;
}

WARM bool heap_are_kin(const span *freed, const span *neighbour) {
    return neighbour->state == SPAN_FREE && neighbour->lane == freed->lane &&
           neighbour->zone == freed->zone && freed->zone != ZONE_WHOLE;
}

WARM bool heap_joins(heap *heap, const span *freed, const span *neighbour) {
    if (!heap_are_kin(freed, neighbour)) return false;
    if (LIKELY(!heap->sealed_below) || freed->lane->pool ||
        (neighbour->stamp < heap->sealed_below) == (freed->stamp < heap->sealed_below))
        return true;
    heap->has_seams = true;
    return false;
}

/* Makes a span that is on no list a free span of `lane`. Gives the span it became part of. */
WARM span *heap_give(heap *heap, span *freed, lane *lane, uint64_t stamp) {
    span_index *index = &lane->free[freed->zone];
    span *before = freed->before, *after = freed->after;
    freed->state = SPAN_FREE;
    freed->lane = lane;
    freed->stamp = stamp;
    bool joins_before = heap_joins(heap, freed, before);
    bool joins_after = heap_joins(heap, freed, after);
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

/* Marks the account as used, and brings the limits up to date with the accounts'. */
void heap_open_account(heap *heap, snug_account opened);

/* Chooses whether new blocks are mapped memory, as far as the source has that, or plain segments.
 */
void heap_use_mapped_memory(heap *heap, bool mapped);

#endif
