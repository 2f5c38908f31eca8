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

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address) {
    for (unsigned i = 0; i < count; i++)
        CHECK(cuPointerGetAttribute(data[i], attributes[i], address));
    return CUDA_SUCCESS;
}

/* Clusters and tensor maps came after the simulated architecture. Triton only has to link. */
#define LATER_ARCHITECTURE(name)                                                                   \
    __attribute__((visibility("default"))) CUresult refuse_##name(void) __asm__(#name);            \
    CUresult refuse_##name(void) { return CUDA_ERROR_NOT_SUPPORTED; }
LATER_ARCHITECTURE(cuOccupancyMaxActiveClusters)
LATER_ARCHITECTURE(cuTensorMapEncodeIm2col)
LATER_ARCHITECTURE(cuTensorMapEncodeTiled)
