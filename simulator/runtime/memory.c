#include "runtime.h"

#include <stdlib.h>
#include <string.h>

cudaError_t cudaMalloc(void **pointer, size_t size) {
    *pointer = NULL;
    return size ? ON_DEVICE(cuMemAlloc((CUdeviceptr *)pointer, size)) : cudaSuccess;
}

cudaError_t cudaFree(void *pointer) {
    return ON_DEVICE(pointer ? cuMemFree((CUdeviceptr)pointer) : CUDA_SUCCESS);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) {
    return ON_DEVICE(cuMemGetInfo(free_bytes, total));
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    (void)flags;
    return runtime_result(posix_memalign(pointer, 4096, size) ? CUDA_ERROR_OUT_OF_MEMORY
                                                              : CUDA_SUCCESS);
}

cudaError_t cudaFreeHost(void *pointer) {
    free(pointer);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes,
                                     const void *pointer) {
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    CUdeviceptr address = (CUdeviceptr)pointer;
    CUmemorytype type;
    if (cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) ||
        cuPointerGetAttribute(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
        return cudaSuccess;
    attributes->type = type == CU_MEMORYTYPE_HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->devicePointer = (void *)pointer;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    (void)kind;
    return ON_DEVICE(cuMemcpyAsync((CUdeviceptr)target, (CUdeviceptr)source, size, stream));
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t size, enum cudaMemcpyKind kind) {
    return cudaMemcpyAsync(target, source, size, kind, NULL);
}

cudaError_t cudaMemcpyPeerAsync(void *target, int target_device, const void *source,
                                int source_device, size_t size, cudaStream_t stream) {
    CUcontext to, from;
    return ON_DEVICE(cuDevicePrimaryCtxRetain(&to, target_device) ?: cuDevicePrimaryCtxRetain(&from, source_device)
                         ?: cuMemcpyPeerAsync((CUdeviceptr)target, to, (CUdeviceptr)source, from, size, stream));
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t size, cudaStream_t stream) {
    return ON_DEVICE(cuMemsetD8Async((CUdeviceptr)target, (unsigned char)value, size, stream));
}

cudaError_t cudaMemset(void *target, int value, size_t size) {
    return cudaMemsetAsync(target, value, size, NULL);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer) {
    return ON_DEVICE(cuIpcGetMemHandle((CUipcMemHandle *)handle, (CUdeviceptr)pointer));
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned flags) {
    CUipcMemHandle same;
    memcpy(&same, &handle, sizeof same);
    return ON_DEVICE(cuIpcOpenMemHandle((CUdeviceptr *)pointer, same, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer) {
    return ON_DEVICE(cuIpcCloseMemHandle((CUdeviceptr)pointer));
}
