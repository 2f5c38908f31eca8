/* Stands in for the CUDA runtime, on top of the simulated driver. It is preloaded. */
#ifndef SIM_RUNTIME_H
#define SIM_RUNTIME_H

#include <cuda.h>
#include <cuda_runtime_api.h>

/* Remembers a failure for cudaGetLastError. The two APIs number their errors alike. */
cudaError_t runtime_result(CUresult result);

/* Makes the thread's device's context current, as the runtime does before most calls. */
CUresult runtime_activate(void);

#define ON_DEVICE(call) runtime_result(runtime_activate() ?: (call))

#endif
