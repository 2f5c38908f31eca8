#include "policy/pool.h"

#include "policy/idle.h"

enum { SYNCHRONIZATION_POLL_NS = 100000 };

pool *pool_find(heap *heap, snug_pool_id id) {
    pool *found = heap->pools;
    while (found && (found->id.first != id.first || found->id.second != id.second))
        found = found->next;
    return found;
}

snug_status pool_retain(heap *heap, snug_pool_id id, const snug_pool_source *source) {
    pool *pool = pool_find(heap, id);
    if (!pool) {
        TRY(NEW(pool, 1));
        pool->id = id;
        if (source) pool->source = *source;
        LIST_PUSH(&heap->pools, pool);
    }
    pool->references++;
    return SNUG_OK;
}

static void end_if_empty(heap *heap, pool *pool) {
    if (pool->references || pool->bytes) return;
    for (lane *each = pool->lanes, *next; each; each = next) {
        next = each->next;
        libc.free(each);
    }
    LIST_REMOVE(&heap->pools, pool);
    libc.free(pool);
}

void pool_release(heap *heap, pool *released) {
    released->references--;
    released->released_at = heap->lanes.clock;
    /* A reclaim that has left the lock is walking the list, and ends the pool itself. */
    if (!heap->synchronizing) end_if_empty(heap, released);
    for (const pool *each = heap->pools; each; each = each->next)
        if (each->references) return;
    for (lane *lane = heap->lanes.all; lane; lane = lane->next) lane->pinned = false;
}

snug_status pool_lane(pool *pool, CUstream stream, lane **found) {
    if (stream_is_legacy(stream)) stream = CU_STREAM_LEGACY;
    for (*found = pool->lanes; *found; *found = (*found)->next)
        if ((*found)->fence.stream == stream) return SNUG_OK;
    TRY(NEW(*found, 1));
    (*found)->lasting = true;
    (*found)->pool = pool;
    (*found)->fence.stream = stream;
    LIST_PUSH(&pool->lanes, *found);
    return SNUG_OK;
}

static void free_at_source(heap *heap, const lane *lane, void *ptr, uint64_t size) {
    const snug_pool_source *source = &lane->pool->source;
    lock_release(&heap->lock);
    source->free(source->context, ptr, size, lane_stream(lane));
    lock_acquire(&heap->lock);
}

static bool exceeds_limit(const heap *heap, uint64_t size) {
    return heap->backing.held.current + heap->backing.incoming + size > budget_limit(&heap->budget);
}

snug_status pool_add_segment(heap *heap, lane *lane, uint64_t block_size, span **added) {
    const snug_pool_source *source = &lane->pool->source;
    uint64_t size = round_up(block_size, heap->backing.granule);
    if (exceeds_limit(heap, size)) return SNUG_ERROR_OUT_OF_MEMORY;
    heap->backing.incoming += size;
    lock_release(&heap->lock);
    void *ptr = source->alloc(source->context, size, lane_stream(lane));
    lock_acquire(&heap->lock);
    heap->backing.incoming -= size;
    if (!ptr) return SNUG_ERROR_OUT_OF_MEMORY;
    snug_status status = heap_add_segment(heap, lane, zone_of(block_size), size, ptr, added);
    if (status == SNUG_OK)
        lane->pool->bytes += size;
    else
        free_at_source(heap, lane, ptr, size);
    return status;
}

void pool_await_synchronization(heap *heap) {
    while (heap->synchronizing) {
        lock_release(&heap->lock);
        libc.sleep_ns(SYNCHRONIZATION_POLL_NS);
        lock_acquire(&heap->lock);
    }
}

/* On success `synchronizing` is left set. */
static snug_status begin_synchronized(heap *heap, uint64_t *stamp) {
    pool_await_synchronization(heap);
    if (heap->begun_pools)
        return FAIL(SNUG_ERROR_CAPTURE, "the device cannot be synchronised during a capture");
    heap->synchronizing = true;
    *stamp = heap->lanes.clock++;
    lock_release(&heap->lock);
    snug_status status = driver_check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
    lock_acquire(&heap->lock);
    heap->synchronizing = status == SNUG_OK;
    return status;
}

snug_status pool_synchronize(heap *heap) {
    uint64_t stamp;
    TRY(begin_synchronized(heap, &stamp));
    heap->synchronizing = false;
    return SNUG_OK;
}

bool pool_has_reclaimable(const heap *heap) {
    for (const pool *pool = heap->pools; pool; pool = pool->next)
        for (const lane *lane = pool->lanes; lane && !pool->references; lane = lane->next)
            if (lane_has_free(lane)) return true;
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (lane->pinned && lane_has_free(lane)) return true;
    return false;
}

static span *whole_free_segment(const lane *lane, uint64_t stamp) {
    for (zone zone = 0; zone < ZONES; zone++)
        INDEX_EACH (each, &lane->free[zone], 0) {
            if (each->size == each->region->size && each->stamp <= stamp) return each;
        }
    return NULL;
}

static snug_status return_segments(heap *heap, lane *lane, uint64_t stamp) {
    for (span *whole; (whole = whole_free_segment(lane, stamp));) {
        handle *handle = backing_mapping_at(&heap->backing, whole->region, whole->address)->handle;
        void *ptr = pointer_to(whole);
        handle->idle_in = whole;
        whole->stamp = 0;
        TRY(idle_unmap(heap, handle));
        backing_begin_release(&heap->backing, handle);
        free_at_source(heap, lane, ptr, handle->size);
        lane->pool->bytes -= handle->size;
        backing_end_release(&heap->backing, handle, true);
    }
    return SNUG_OK;
}

static snug_status share_what_is_free(heap *heap, uint64_t stamp) {
    TRY(heap_settle(heap, NULL));
    for (lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (lane->pinned) heap_share(heap, lane, min_of(stamp, lanes_settled(&heap->lanes, lane)));
    for (pool *pool = heap->pools, *next; pool; pool = next) {
        for (lane *lane = pool->lanes; lane && !pool->references && pool->released_at <= stamp;
             lane = lane->next)
            if (pool->source.alloc)
                TRY(return_segments(heap, lane, stamp));
            else
                pool->bytes -= heap_share(heap, lane, stamp);
        next = pool->next;
        end_if_empty(heap, pool);
    }
    return SNUG_OK;
}

snug_status pool_reclaim(heap *heap) {
    uint64_t stamp;
    if (heap->begun_pools) return SNUG_OK;
    /* Blocks that wait for a stream whose capture has ended come due with the rest. */
    TRY(lanes_mark(&heap->lanes, NULL));
    snug_status status = begin_synchronized(heap, &stamp);
    if (status != SNUG_OK) return status == SNUG_ERROR_CAPTURE ? SNUG_OK : status;
    status = share_what_is_free(heap, stamp);
    heap->synchronizing = false;
    return status;
}
