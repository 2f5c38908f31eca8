/* The runtime calls that only TensorFlow, JAX and CuPy make. TensorFlow is built for CUDA 12. */
#include "runtime.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <stddef.h>
#include <string.h>

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

const char *cudaGetErrorName(cudaError_t error) {
    const char *name;
    return cuGetErrorName((CUresult)error, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

const char *cudaGetErrorString(cudaError_t error) { return cudaGetErrorName(error); }

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *symbol) {
    CUmodule module;
    (void)symbol;
    return ON_DEVICE(cuModuleLoad(&module, "") ?: cuModuleGetFunction(function, module, ""));
}

/* CUDA 12's cudaDeviceProp. Up to maxGridSize it is the same as CUDA 13's. */
cudaError_t cudaGetDeviceProperties_v2(void *properties, int device) {
    enum { SIZE = 1032, COMMON = 348, MAJOR = 360, PROCESSORS = 388, THREADS = 624 };
    struct cudaDeviceProp current;
    char *bytes = memset(properties, 0, SIZE);
    cudaError_t error = cudaGetDeviceProperties(&current, device);
    memcpy(bytes, &current, COMMON);
    memcpy(bytes + MAJOR, &current.major, sizeof(int));
    memcpy(bytes + PROCESSORS, &current.multiProcessorCount, sizeof(int));
    memcpy(bytes + THREADS, &current.maxThreadsPerMultiProcessor, sizeof(int));
    return error;
}

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int *value) {
    *value = (int[]){CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL}[part];
    return CUDNN_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType part, int *value) {
    *value = (int[]){CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUBLAS_VER_PATCH}[part];
    return CUBLAS_STATUS_SUCCESS;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(executable, graph, flags);
}
