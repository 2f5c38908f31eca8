/* Stream-ordered pools that cache nothing: each block is a cuMemAlloc. A block's memory returns at
 * the first call on a pool after its stream has passed the free. What a capture allocates or frees
 * belongs to the graph and stays. */
#include "sim.h"

#include <stdlib.h>

struct CUmemPoolHandle_st {
    int device;
    uint64_t threshold, used, access;
};

typedef struct block {
    struct block *next;
    CUmemoryPool pool;
    CUdeviceptr address;
    uint64_t size;
    bool of_graph;
    const queue *freed_on; /* NULL while live */
    uint64_t freed_after;
} block;

static struct CUmemPoolHandle_st default_pools[SIMGPU_MAX_DEVICES];
static block *blocks;

static void collect(void) {
    for (block **link = &blocks; *link;) {
        block *each = *link;
        if (!each->freed_on || each->freed_on->done < each->freed_after) {
            link = &each->next;
            continue;
        }
        plain_destroy(view_at(each->address));
        *link = each->next;
        free(each);
    }
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    CALL;
    DEMAND(is_device(device));
    default_pools[device].device = device;
    *pool = &default_pools[device];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    CALL;
    DEMAND(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           is_device(properties->location.id));
    *pool = sim_calloc(sizeof **pool);
    (*pool)->device = properties->location.id;
    return CUDA_SUCCESS;
}

/* Unlike the real one, only once all its blocks are freed. */
CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    CALL;
    DEMAND(pool && pool != &default_pools[pool->device] && !pool->used);
    free(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    CALL;
    DEMAND(pool && value);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool->threshold = *(uint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    CALL;
    DEMAND(pool && value);
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_NOT_SUPPORTED;
    *(uint64_t *)value =
        attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? pool->threshold : pool->used;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count) {
    CALL;
    DEMAND(pool);
    for (size_t i = 0; i < count; i++) {
        int device = access[i].location.id;
        DEMAND(access[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE && is_device(device));
        if (device != pool->device && !config.peer_access) return CUDA_ERROR_INVALID_DEVICE;
        CHECK(devices_connect(pool->device, device));
        pool->access |= 1ULL << device;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    CALL;
    (void)keep;
    DEMAND(pool);
    collect();
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    queue *queue;
    view *view;
    CALL;
    DEMAND(address && pool);
    CHECK(queue_of(stream, &queue));
    *address = 0;
    if (!size) return CUDA_SUCCESS;
    collect();
    CHECK(plain_create(pool->device, size, &view));
    view->access |= pool->access;
    block *fresh = sim_calloc(sizeof *fresh);
    *fresh = (block){.next = blocks,
                     .pool = pool,
                     .address = view->at.address,
                     .size = size,
                     .of_graph = queue->capture};
    blocks = fresh;
    pool->used += size;
    *address = fresh->address;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    if (!address) return CUDA_SUCCESS;
    block *found = blocks;
    while (found && (found->address != address || found->freed_on)) found = found->next;
    DEMAND(found && (found->of_graph || !queue->capture));
    if (queue->capture) return CUDA_SUCCESS;
    found->pool->used -= found->size;
    found->freed_on = queue;
    found->freed_after = queue->last;
    collect();
    return CUDA_SUCCESS;
}

/* The forms in which stream 0 is the thread's own default stream. */
#pragma GCC visibility push(default)

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                      CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, stream ?: CU_STREAM_PER_THREAD);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, stream ?: CU_STREAM_PER_THREAD);
}

#pragma GCC visibility pop
