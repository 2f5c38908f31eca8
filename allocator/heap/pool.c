#include "heap/pool.h"

#include "heap/tiling.h"

pool *pool_find(heap *heap, snug_pool_id id) {
    pool *found = heap->pools.all;
    while (found && (found->id.first != id.first || found->id.second != id.second))
        found = found->next;
    return found;
}

snug_status pool_retain(heap *heap, snug_pool_id id, const snug_pool_source *source) {
    pool *pool = pool_find(heap, id);
    if (!pool) {
        TRY(NEW(pool, 1));
        pool->id = id;
        if (source && source->alloc) source_start_user(&pool->source, source);
        LIST_PUSH(&heap->pools.all, pool);
    }
    pool->references++;
    return SNUG_OK;
}

void pool_end_if_empty(heap *heap, pool *pool) {
    if (pool->references || pool->bytes) return;
    for (lane *each = pool->lanes, *next; each; each = next) {
        next = each->next;
        tiling_disown_vacancies(heap, each);
        libc.free(each);
    }
    LIST_REMOVE(&heap->pools.all, pool);
    libc.free(pool);
}

void pool_release(heap *heap, pool *released) {
    released->references--;
    released->released_at = heap->lanes.clock;
    /* A reclaim that has left the lock is walking the list, and ends the pool itself. */
    if (!heap->pools.synchronizing) pool_end_if_empty(heap, released);
    for (const pool *each = heap->pools.all; each; each = each->next)
        if (each->references) return;
    for (lane *lane = heap->lanes.all; lane; lane = lane->next) lane->captured = false;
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
