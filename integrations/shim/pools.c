/* The calls on a whole pool. The driver gets each first, since a served pool still holds what
 * captures and cuMemAllocAsync take from it. */
#include "hooks.h"

CUresult hook_default_pool(CUmemoryPool *pool, CUdevice device) {
    CUresult result = real.default_pool(pool, device);
    if (result == CUDA_SUCCESS) allocators_note_pool(*pool, device);
    return result;
}

CUresult hook_set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    CUresult result = real.set_attribute(pool, attribute, value);
    int device = allocators_device_of(pool);
    if (result == CUDA_SUCCESS && device >= 0 && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        allocators_note_threshold(device, *(cuuint64_t *)value);
    return result;
}

CUresult hook_get_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    snug_stats stats;
    CUresult result = real.get_attribute(pool, attribute, value);
    int device = allocators_device_of(pool);
    if (result != CUDA_SUCCESS || device < 0) return result;
    snug_status status = snug_get_stats(device, &stats, sizeof stats);
    if (status != SNUG_OK) return blocks_result(status);
    cuuint64_t *bytes = value;
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: *bytes += stats.held; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: *bytes += stats.peak_held; break;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: *bytes += stats.requested; break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: *bytes += stats.peak_requested; break;
    default: break;
    }
    return CUDA_SUCCESS;
}

/* Access is never taken away again: other frameworks' blocks share the mappings. */
CUresult hook_set_access(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count) {
    CUresult result = real.set_access(pool, access, count);
    int device = allocators_device_of(pool);
    for (size_t i = 0; i < count && device >= 0 && result == CUDA_SUCCESS; i++)
        if (access[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
            access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
            result = blocks_result(snug_enable_peer_access(device, access[i].location.id));
    return result;
}

CUresult hook_trim(CUmemoryPool pool, size_t keep) {
    CUresult result = real.trim(pool, keep);
    int device = allocators_device_of(pool);
    if (result != CUDA_SUCCESS || device < 0) return result;
    snug_status status = snug_trim(device, keep);
    /* A pool keeps the memory of unfinished work without an error. */
    return status == SNUG_ERROR_TIMEOUT ? CUDA_SUCCESS : blocks_result(status);
}
