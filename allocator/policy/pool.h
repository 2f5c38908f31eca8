/* Private pools. A pool gets a block from the heap like anyone else, but the block's memory then
 * stays in the pool's own lanes, which nothing surveys, shares or remaps. */
#ifndef SNUG_POOL_H
#define SNUG_POOL_H

#include "heap/heap.h"

typedef struct pool {
    struct pool *next, *previous;
    snug_pool_id id;
    snug_pool_source source; /* `alloc` is NULL when that is the heap */
    lane *lanes;             /* one for each stream handle; their fences are unused */
    int references;
    uint64_t released_at; /* on the fence clock */
    uint64_t bytes;       /* live, pending or free; a pool ends with no bytes and no references */
} pool;

pool *pool_find(heap *heap, snug_pool_id id);
snug_status pool_retain(heap *heap, snug_pool_id id, const snug_pool_source *source);
void pool_release(heap *heap, pool *pool);
snug_status pool_lane(pool *pool, CUstream stream, lane **found);

/* Adds a segment of the pool's source to the lane. Leaves the lock meanwhile. */
snug_status pool_add_segment(heap *heap, lane *lane, uint64_t block_size, span **added);

/* Waits, with the lock left, until no other thread is synchronising the device. */
void pool_await_synchronization(heap *heap);

/* Synchronises the device with the lock left, or gives SNUG_ERROR_CAPTURE if a pool has begun. A
 * graph may be running on any stream, so only this shows that what it uses is free. */
snug_status pool_synchronize(heap *heap);

/* Whether pool_reclaim could gain anything. */
bool pool_has_reclaimable(const heap *heap);

/* Synchronises, then shares the free memory of released pools and of pinned lanes. Does nothing if
 * a pool has begun. */
snug_status pool_reclaim(heap *heap);

#endif
