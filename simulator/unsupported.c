/* Calls that PyTorch looks up before it uses expandable_segments, and needs only for other things.
 */
#include "sim.h"

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags) {
    (void)stream, (void)address, (void)value, (void)flags;
    return CUDA_ERROR_NOT_SUPPORTED;
}
