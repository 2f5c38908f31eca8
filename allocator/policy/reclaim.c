#include "policy/reclaim.h"

#include "heap/frees.h"
#include "heap/tiling.h"
#include "policy/release.h"

enum { SYNCHRONIZATION_POLL_NS = 100000 };

void reclaim_await_others_unlocking(heap *heap) {
    while (heap->pools.synchronizing) {
        lock_release(&heap->lock);
        libc.sleep_ns(SYNCHRONIZATION_POLL_NS);
        lock_acquire(&heap->lock);
    }
}

/* On success `synchronizing` is left set, which keeps captures and the pools' list as they are. */
static snug_status begin_synchronized_unlocking(heap *heap, uint64_t *stamp) {
    reclaim_await_others_unlocking(heap);
    if (heap->pools.captures)
        return FAIL(SNUG_ERROR_CAPTURE, "the device cannot be synchronised during a capture");
    heap->pools.synchronizing = true;
    *stamp = heap->lanes.clock++;
    lock_release(&heap->lock);
    snug_status status = driver_check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
    lock_acquire(&heap->lock);
    heap->pools.synchronizing = status == SNUG_OK;
    return status;
}

snug_status reclaim_synchronize_unlocking(heap *heap) {
    uint64_t stamp;
    TRY(begin_synchronized_unlocking(heap, &stamp));
    heap->pools.synchronizing = false;
    return SNUG_OK;
}

bool reclaim_could_gain(const heap *heap) {
    for (const pool *pool = heap->pools.all; pool; pool = pool->next)
        for (const lane *lane = pool->lanes; lane && !pool->references; lane = lane->next)
            if (lane_has_free(lane)) return true;
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        if ((lane->captured && lane_has_free(lane)) || (lane->green && lane_owes_mark(lane)))
            return true;
    return heap->pending.unfenced;
}

static span *whole_free_segment(const lane *lane, uint64_t stamp) {
    for (zone zone = MAPPED_ZONES; zone < ZONES; zone++)
        INDEX_EACH (each, &lane->free[zone], 0) {
            if (each->size == each->region->size && each->stamp <= stamp) return each;
        }
    return NULL;
}

static snug_status return_segments_unlocking(heap *heap, lane *lane, uint64_t stamp) {
    for (span *whole; (whole = whole_free_segment(lane, stamp));) {
        mapping *active = backing_mapping_at(&heap->backing, whole->region, whole->address);
        tiling_vacate(heap, whole, active, NULL, 0);
        TRY(backing_release_unlocking(&heap->backing, &heap->lock, active->handle));
    }
    return SNUG_OK;
}

/* The pool may be retained again whenever the lock is left. */
static snug_status empty_pool_unlocking(heap *heap, pool *pool, uint64_t stamp) {
    for (lane *lane = pool->lanes; lane && !pool->references && pool->released_at <= stamp;
         lane = lane->next)
        if (pool->source.create)
            TRY(return_segments_unlocking(heap, lane, stamp));
        else
            tiling_disown_free(heap, lane, stamp);
    return SNUG_OK;
}

static void open_streams_memory(heap *heap, uint64_t stamp) {
    frees_end_unfenced(heap, stamp);
    for (lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (lane->green) fence_pass(&lane->fence, stamp);
    frees_end_due(heap);
    for (lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (lane->captured)
            tiling_disown_free(heap, lane, min_of(stamp, lanes_settled(&heap->lanes, lane)));
}

static snug_status open_memory_unlocking(heap *heap, const snug_pool_id *only, uint64_t stamp) {
    TRY(frees_settle(heap));
    open_streams_memory(heap, stamp);
    const pool *chosen = only ? pool_find(heap, *only) : NULL;
    uint64_t opened = 0;
    for (pool *pool = heap->pools.all, *next; pool; pool = next) {
        uint64_t before = pool->bytes;
        if (!only || pool == chosen) TRY(empty_pool_unlocking(heap, pool, stamp));
        if (!pool->source.create) opened += before - pool->bytes;
        next = pool->next;
        pool_end_if_empty(heap, pool);
    }
    if (!only) return SNUG_OK;
    uint64_t held = heap->backing.held.current;
    return release_settled_unlocking(heap, held - opened,
                                     max_of(held - opened, heap->limits.preallocated));
}

snug_status reclaim_unlocking(heap *heap, const snug_pool_id *only) {
    uint64_t stamp;
    if (heap->pools.captures) return SNUG_OK;
    /* Blocks that wait for a stream whose capture has ended come due with the rest. */
    TRY(lanes_mark(&heap->lanes));
    snug_status status = begin_synchronized_unlocking(heap, &stamp);
    if (status != SNUG_OK) return status == SNUG_ERROR_CAPTURE ? SNUG_OK : status;
    status = open_memory_unlocking(heap, only, stamp);
    heap->pools.synchronizing = false;
    return status;
}
