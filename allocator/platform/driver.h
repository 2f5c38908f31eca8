/* The CUDA driver, as a table of the calls that snug makes. */
#ifndef SNUG_DRIVER_H
#define SNUG_DRIVER_H

#include "base/libc.h"

#include <cuda.h>

#if CUDA_VERSION < 12040
typedef struct CUgreenCtx_st *CUgreenCtx;
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *context);
#endif

#if CUDA_VERSION < 12020
#error "snug is built with the cuda.h of CUDA 12.2 or later (it runs on drivers from 11.4)"
#endif

/* cuda.h turns these names into their current versions, such as cuMemAlloc_v2. */
#define DRIVER_REQUIRED(X)                                                                         \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuMemAddressFree)                                                                            \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuStreamWaitEvent) X(cuStreamIsCapturing)

/* Either newer than CUDA 11.4, or needed only for peers, pools, sharing or an option. */
#define DRIVER_OPTIONAL(X)                                                                         \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuMemcpyAsync)                                                                               \
    X(cuEventElapsedTime)                                                                          \
    X(cuDeviceGetUuid)                                                                             \
    X(cuStreamQuery)                                                                               \
    X(cuCtxSynchronize)                                                                            \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemsetD8Async)                                                                             \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuCtxEnablePeerAccess)                                                                       \
    X(cuStreamGetGreenCtx)                                                                         \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle) X(cuStreamGetCtx) X(cuStreamGetId)

typedef struct {
#define DRIVER_MEMBER(name) __typeof__(name) *(name);
    DRIVER_REQUIRED(DRIVER_MEMBER)
    DRIVER_OPTIONAL(DRIVER_MEMBER)
#undef DRIVER_MEMBER
} driver_table;

extern driver_table driver;

snug_status driver_load(void);

snug_status driver_failure(CUresult result, const char *call);
static inline snug_status driver_check(CUresult result, const char *call) {
    return result == CUDA_SUCCESS ? SNUG_OK : driver_failure(result, call);
}
#define CUDA(name, ...) driver_check(driver.name(__VA_ARGS__), #name)

/* Makes `context` current and this thread's calls harmless to other threads' captures. */
typedef struct {
    CUstreamCaptureMode callers_mode;
    CUcontext outer_callers_context;
} driver_scope;
snug_status driver_enter(driver_scope *scope, CUcontext context);
void driver_leave(driver_scope *scope);

/* The context that was current when this thread entered its innermost scope, or NULL. */
CUcontext driver_callers_context(void);

/* Makes `context` current for a few calls. Both do nothing for NULL. */
static inline snug_status driver_push(CUcontext context) {
    return context ? CUDA(cuCtxPushCurrent, context) : SNUG_OK;
}
static inline void driver_pop(CUcontext context) {
    if (context) driver.cuCtxPopCurrent(&context);
}

/* False too if the driver does not know the attribute. */
bool driver_device_has(CUdevice device, CUdevice_attribute attribute);

#endif
