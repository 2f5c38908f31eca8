/* The cuBLAS and cuDNN calls whose answers matter. The build generates all others as no-ops.
 * A convolution's workspace is modelled as input + filter + output. */
#include "runtime.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <stdlib.h>

static char only_handle;

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    *handle = (cublasHandle_t)&only_handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    *handle = (cublasLtHandle_t)&only_handle;
    return CUBLAS_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = (cudnnHandle_t)&only_handle;
    return CUDNN_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *count) {
    results[0] = (cublasLtMatmulHeuristicResult_t){0};
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

struct cudnnTensorStruct {
    size_t bytes;
};
struct cudnnFilterStruct {
    size_t bytes;
};

static size_t bytes_of(cudnnDataType_t type, int rank, const int sizes[]) {
    size_t bytes = type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2;
    for (int i = 0; i < rank; i++) bytes *= (size_t)sizes[i];
    return bytes;
}

#define DESCRIPTOR(Kind)                                                                           \
    cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Descriptor_t *descriptor) {           \
        *descriptor = calloc(1, sizeof **descriptor);                                              \
        return *descriptor ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR;                   \
    }                                                                                              \
    cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Descriptor_t descriptor) {           \
        free(descriptor);                                                                          \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }
DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
    tensor->bytes = bytes_of(type, rank, sizes);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int sizes[]) {
    filter->bytes = bytes_of(type, rank, sizes);
    return CUDNN_STATUS_SUCCESS;
}

/* Algorithm 0 needs no workspace; algorithm 1 needs the modelled one and is faster. Algorithm 2
 * is never chosen, but makes a trial of them all ask for far more. */
#define CONVOLUTION(Pass, Short, First, Second, Third)                                             \
    cudnnStatus_t cudnnGetConvolution##Pass##WorkspaceSize(                                        \
        cudnnHandle_t handle, First a, Second b, cudnnConvolutionDescriptor_t convolution,         \
        Third c, cudnnConvolution##Short##Algo_t algorithm, size_t *bytes) {                       \
        *bytes = (algorithm == 2 ? 8 : algorithm > 0) * (a->bytes + b->bytes + c->bytes);          \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnGetConvolution##Pass##Algorithm_v7(                                         \
        cudnnHandle_t handle, First a, Second b, cudnnConvolutionDescriptor_t convolution,         \
        Third c, int wanted, int *count, cudnnConvolution##Short##AlgoPerf_t *results) {           \
        for (*count = 0; *count < 2 && *count < wanted; ++*count)                                  \
            results[*count] = (cudnnConvolution##Short##AlgoPerf_t){                               \
                .algo = 1 - *count,                                                                \
                .memory = *count ? 0 : a->bytes + b->bytes + c->bytes,                             \
                .determinism = CUDNN_DETERMINISTIC};                                               \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnFindConvolution##Pass##AlgorithmEx(                                         \
        cudnnHandle_t handle, First a, const void *a_data, Second b, const void *b_data,           \
        cudnnConvolutionDescriptor_t convolution, Third c, void *c_data, int wanted, int *count,   \
        cudnnConvolution##Short##AlgoPerf_t *results, void *workspace, size_t workspace_bytes) {   \
        return cudnnGetConvolution##Pass##Algorithm_v7(handle, a, b, convolution, c, wanted,       \
                                                       count, results);                            \
    }
CONVOLUTION(Forward, Fwd, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t)
CONVOLUTION(BackwardData, BwdData, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t,
            cudnnTensorDescriptor_t)
CONVOLUTION(BackwardFilter, BwdFilter, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
            cudnnFilterDescriptor_t)

typedef cudnnTensorDescriptor_t tensor;

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations, tensor x,
    tensor z, tensor y, tensor scale, cudnnActivationDescriptor_t activation, size_t *bytes) {
    *bytes = 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations, tensor x,
    tensor y, tensor dy, tensor dz, tensor dx, tensor scale, cudnnActivationDescriptor_t activation,
    size_t *bytes) {
    *bytes = 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations,
    cudnnActivationDescriptor_t activation, tensor x, size_t *bytes) {
    *bytes = 0;
    return CUDNN_STATUS_SUCCESS;
}
