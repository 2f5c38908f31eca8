/* UCX takes the handle under a tensor's first byte for the whole tensor. In mapped memory, its
 * cuda_ipc transport then moves wrong bytes past that handle's end, and its RDMA transports fail.
 * It reads the variables that prevent both when it starts. */
#ifndef SNUG_UCX_H
#define SNUG_UCX_H

#include <stdbool.h>

#define UCX_CUDA_LIBRARY "*/libuct_cuda*.so*"

bool ucx_may_use_cuda_ipc(void);

/* Sets those variables. The rest of the user's choice of transports stays. */
void ucx_prepare_for_mapped_memory(void);

#endif
