/* What XLA and TensorFlow ask about devices, contexts and streams, and set to no effect. */
#include "sim.h"

#include <stdio.h>

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) {
    CALL;
    DEMAND(is_device(device));
    snprintf(id, (size_t)length, "0000:%02x:00.0", device);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
    CALL;
    DEMAND(is_device(device) && !(flags & ~(unsigned)CU_CTX_FLAGS_MASK));
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    (void)priority;
    return cuStreamCreate(stream, flags);
}

/* TensorFlow asks for this by its name from before CUDA 12.8, which later headers take over. */
#if CUDA_VERSION >= 13000
CUresult elapsed_time_v1(float *, CUevent, CUevent) EXPORTED_AS(cuEventElapsedTime);
CUresult elapsed_time_v1(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
#endif
