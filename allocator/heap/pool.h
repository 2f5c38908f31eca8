/* Private pools. A pool grows as any lane does, but its memory then stays in its own lanes, where
 * nothing moves it: a graph may use those addresses on any stream at any time. */
#ifndef SNUG_POOL_H
#define SNUG_POOL_H

#include "heap/heap.h"

typedef struct pool {
    struct pool *next, *previous;
    snug_pool_id id;
    source source; /* `create` is NULL when the pool grows from the heap */
    lane *lanes;   /* one for each stream handle; their fences are unused */
    int references;
    bool is_unsplit;      /* each block is a whole segment, also one that the pool lends */
    uint64_t released_at; /* on the fence clock */
    uint64_t bytes;       /* live, pending or free; a pool ends with no bytes and no references */
} pool;

pool *pool_find(heap *heap, snug_pool_id id);
snug_status pool_retain(heap *heap, snug_pool_id id, const snug_pool_source *source);
void pool_release(heap *heap, pool *pool);
void pool_end_if_empty(heap *heap, pool *pool);
snug_status pool_lane(pool *pool, CUstream stream, lane **found);

#endif
