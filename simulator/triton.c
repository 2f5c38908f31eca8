/* What Triton and PyTorch's launcher for it ask of the driver, beyond modules.c. */
#include "sim.h"

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    (void)limit;
    *value = MIB;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    (void)limit, (void)value;
    return CUDA_SUCCESS;
}

/* Clusters and tensor maps came after the simulated architecture. Triton only has to link. */
#define LATER_ARCHITECTURE(name)                                                                   \
    CUresult refuse_##name(void) EXPORTED_AS(name);                                                \
    CUresult refuse_##name(void) { return CUDA_ERROR_NOT_SUPPORTED; }
LATER_ARCHITECTURE(cuOccupancyMaxActiveClusters)
LATER_ARCHITECTURE(cuTensorMapEncodeIm2col)
LATER_ARCHITECTURE(cuTensorMapEncodeTiled)
