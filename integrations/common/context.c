#include "common.h"

#include <cuda.h>
#include <dlfcn.h>

#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, #name))

/* A failure is left to the allocation that follows, which reports it. */
void snug_ensure_context(int ordinal) {
    static _Thread_local bool has_context;
    void *driver = has_context ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    CUcontext context = NULL;
    CUdevice device;
    if (!driver) return;
    has_context = DRIVER(cuCtxGetCurrent)(&context) == CUDA_SUCCESS &&
                  (context || (DRIVER(cuDeviceGet)(&device, ordinal) == CUDA_SUCCESS &&
                               DRIVER(cuDevicePrimaryCtxRetain)(&context, device) == CUDA_SUCCESS &&
                               DRIVER(cuCtxSetCurrent)(context) == CUDA_SUCCESS));
    dlclose(driver);
}
