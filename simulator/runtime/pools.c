/* What PyTorch's cudaMallocAsync backend calls. The two APIs share their pools and attributes. */
#include "runtime.h"

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return ON_DEVICE(cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value) {
    return ON_DEVICE(cuMemPoolSetAttribute(pool, (CUmemPool_attribute)name, value));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value) {
    return ON_DEVICE(cuMemPoolGetAttribute(pool, (CUmemPool_attribute)name, value));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
    return ON_DEVICE(cuMemPoolTrimTo(pool, keep));
}

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream) {
    CUdevice device;
    CUmemoryPool pool;
    return ON_DEVICE(cuCtxGetDevice(&device) ?: cuDeviceGetDefaultMemPool(&pool, device)
                         ?: cuMemAllocFromPoolAsync((CUdeviceptr *)pointer, size, pool, stream));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) {
    return ON_DEVICE(cuMemFreeAsync((CUdeviceptr)pointer, stream));
}
