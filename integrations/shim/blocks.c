/* Allocations and frees. Those of a capture, of another's pool or pointer go to the driver. */
#include "hooks.h"

#include <stdio.h>

CUresult blocks_result(snug_status status) {
    switch (status) {
    case SNUG_OK: return CUDA_SUCCESS;
    case SNUG_ERROR_OUT_OF_MEMORY: return CUDA_ERROR_OUT_OF_MEMORY; /* snug prints its report */
    case SNUG_ERROR_NO_DRIVER: return CUDA_ERROR_DEINITIALIZED;     /* it was there before */
    default: fprintf(stderr, "snug: %s\n", snug_last_error());
    }
    switch (status) {
    case SNUG_ERROR_HOST_MEMORY: return CUDA_ERROR_OUT_OF_MEMORY;
    case SNUG_ERROR_INVALID_DEVICE: return CUDA_ERROR_INVALID_DEVICE;
    case SNUG_ERROR_CAPTURE: return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    case SNUG_ERROR_FORKED: return CUDA_ERROR_NOT_INITIALIZED;
    case SNUG_ERROR_INVALID_ARGUMENT:
    case SNUG_ERROR_INVALID_OPTION: return CUDA_ERROR_INVALID_VALUE;
    default: return CUDA_ERROR_UNKNOWN;
    }
}

static COLD CUresult alloc_without_route(alloc_call *drivers, CUdeviceptr *address, size_t size,
                                         CUmemoryPool pool, CUstream stream) {
    snug_account account;
    void *block = NULL;
    int device = allocators_device_of(pool);
    if (device < 0) return drivers(address, size, pool, stream);
    snug_status status = allocators_prepare(pool, device, stream, &account);
    if (status == SNUG_OK) status = snug_account_alloc(account, &block, size, device, stream);
    *address = (uintptr_t)block;
    return blocks_result(status);
}

WARM CUresult alloc(alloc_call *drivers, CUdeviceptr *address, size_t size, CUmemoryPool pool,
                    CUstream stream) {
    if (UNLIKELY(!address || streams_capturing(stream)))
        return drivers(address, size, pool, stream);
    const route *end = routes + atomic_load_explicit(&route_count, memory_order_acquire);
    for (const route *route = routes; route < end; route++) {
        if (route->stream != stream || route->pool != pool) continue;
        void *block;
        snug_status status =
            snug_account_alloc(route->account, &block, size, route->device, stream);
        *address = (uintptr_t)block;
        return LIKELY(status == SNUG_OK) ? CUDA_SUCCESS : blocks_result(status);
    }
    return alloc_without_route(drivers, address, size, pool, stream);
}

CUresult hook_alloc(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return alloc(real.alloc, address, size, pool, stream);
}

CUresult hook_alloc_per_thread(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                               CUstream stream) {
    return alloc(real.alloc_per_thread, address, size, pool, stream ?: CU_STREAM_PER_THREAD);
}

/* For a stream that may be another device's, which snug_free_async does not take. */
static COLD snug_status free_after_any_stream(void *block, CUstream stream) {
    snug_status status = snug_record_stream(block, stream);
    return status == SNUG_OK ? snug_free_async(block, NULL) : status;
}

WARM CUresult free_async(free_async_call *drivers, CUdeviceptr address, CUstream stream) {
    void *block = (void *)(uintptr_t)address;
    if (UNLIKELY(!block || !atomic_load_explicit(&serving, memory_order_relaxed) ||
                 streams_capturing(stream)))
        return drivers(address, stream);
    snug_status status = LIKELY((uintptr_t)stream > (uintptr_t)CU_STREAM_LEGACY)
                             ? snug_free_async(block, stream)
                             : SNUG_ERROR_INVALID_ARGUMENT;
    if (LIKELY(status == SNUG_OK)) return CUDA_SUCCESS;
    if (status == SNUG_ERROR_INVALID_ARGUMENT) status = free_after_any_stream(block, stream);
    return status == SNUG_ERROR_INVALID_POINTER ? drivers(address, stream) : blocks_result(status);
}

CUresult hook_free_async(CUdeviceptr address, CUstream stream) {
    return free_async(real.free_async, address, stream);
}

CUresult hook_free_async_per_thread(CUdeviceptr address, CUstream stream) {
    return free_async(real.free_async_per_thread, address, stream ?: CU_STREAM_PER_THREAD);
}

/* For a pool's block, cuda.h has the caller see to it that all uses have finished. */
CUresult hook_free_now(CUdeviceptr address) {
    snug_status status = address && serving ? snug_free_async((void *)(uintptr_t)address, NULL)
                                            : SNUG_ERROR_INVALID_POINTER;
    return status == SNUG_ERROR_INVALID_POINTER ? real.free_now(address) : blocks_result(status);
}
