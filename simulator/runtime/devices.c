#include "runtime.h"

#include <stdio.h>
#include <string.h>

static _Thread_local cudaError_t last_error;

cudaError_t runtime_result(CUresult result) {
    if (result != CUDA_SUCCESS) last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

static CUresult make_current(int device) {
    CUcontext context;
    return cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, device) ?: cuCtxSetCurrent(context);
}

CUresult runtime_activate(void) {
    CUcontext context = NULL;
    return cuCtxGetCurrent(&context) == CUDA_SUCCESS && context ? CUDA_SUCCESS : make_current(0);
}

cudaError_t cudaSetDevice(int device) { return runtime_result(make_current(device)); }

/* PyTorch's allocator asks for every block, so this must cost no more than the real one. */
cudaError_t cudaGetDevice(int *device) {
    if (cuCtxGetDevice(device) != CUDA_SUCCESS) *device = 0;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    return runtime_result(cuInit(0) ?: cuDeviceGetCount(count));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return runtime_result(
        cuInit(0) ?: cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

static int attribute(enum cudaDeviceAttr which, int device) {
    int value = 0;
    cudaDeviceGetAttribute(&value, which, device);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
#define OF(name) attribute(cudaDevAttr##name, device)
    *properties = (struct cudaDeviceProp){
        .major = OF(ComputeCapabilityMajor),
        .minor = OF(ComputeCapabilityMinor),
        .warpSize = OF(WarpSize),
        .multiProcessorCount = OF(MultiProcessorCount),
        .maxThreadsPerBlock = OF(MaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = OF(MaxThreadsPerMultiProcessor),
        .maxBlocksPerMultiProcessor = OF(MaxBlocksPerMultiprocessor),
        .maxThreadsDim = {OF(MaxBlockDimX), OF(MaxBlockDimY), OF(MaxBlockDimZ)},
        .maxGridSize = {OF(MaxGridDimX), OF(MaxGridDimY), OF(MaxGridDimZ)},
        .sharedMemPerBlock = (size_t)OF(MaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = (size_t)OF(MaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = (size_t)OF(MaxSharedMemoryPerMultiprocessor),
        .regsPerBlock = OF(MaxRegistersPerBlock),
        .regsPerMultiprocessor = OF(MaxRegistersPerMultiprocessor),
        .l2CacheSize = OF(L2CacheSize),
        .unifiedAddressing = OF(UnifiedAddressing),
        .integrated = OF(Integrated),
        .pciBusID = device};
    return runtime_result(cuDeviceGetName(properties->name, sizeof properties->name, device)
                              ?: cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *possible, int device, int peer) {
    return runtime_result(cuInit(0) ?: cuDeviceCanAccessPeer(possible, device, peer));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    CUcontext context;
    return ON_DEVICE(cuDevicePrimaryCtxRetain(&context, peer)
                         ?: cuCtxEnablePeerAccess(context, flags));
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int length, int device) {
    snprintf(id, (size_t)length, "0000:%02x:00.0", device);
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) { return ON_DEVICE(cuCtxSynchronize()); }
cudaError_t cudaDriverGetVersion(int *version) {
    return runtime_result(cuDriverGetVersion(version));
}
cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *outcome) {
    return runtime_result(cuGetProcAddress(name, function, (int)version, flags,
                                           (CUdriverProcAddressQueryResult *)outcome));
}
