#include "platform/driver.h"

#include <dlfcn.h>

enum { OLDEST_DRIVER = 11040 };

driver_table driver;

snug_status driver_failure(CUresult result, const char *call) {
    const char *name = "an unknown error";
    if (driver.cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
    messages_set_error("%s failed with %s (%d)", call, name, (int)result);
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return SNUG_ERROR_OUT_OF_MEMORY;
    case CUDA_ERROR_DEINITIALIZED: return SNUG_ERROR_NO_DRIVER;
    default: return SNUG_ERROR_DRIVER;
    }
}

#define QUOTE(name) #name
#define LOAD(name) driver.name = (__typeof__(driver.name))dlsym(library, QUOTE(name));
#define FIND_MISSING(name)                                                                         \
    if (!driver.name) missing = QUOTE(name);

snug_status driver_load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return FAIL(SNUG_ERROR_NO_DRIVER, "no NVIDIA driver was found: %s", dlerror());
    /* The shim's hooks call snug, so snug must not call them. */
    void *(*behind_shim)(void) = (void *(*)(void))dlsym(library, "snug_shim_driver");
    if (behind_shim) library = behind_shim();
    DRIVER_REQUIRED(LOAD)
    DRIVER_OPTIONAL(LOAD)

    int version = 0;
    const char *missing = NULL;
    if (driver.cuDriverGetVersion && driver.cuDriverGetVersion(&version) == CUDA_SUCCESS &&
        version < OLDEST_DRIVER)
        return FAIL(SNUG_ERROR_NO_DRIVER,
                    "the NVIDIA driver supports CUDA %d.%d; upgrade to one for CUDA 11.4 (R470) "
                    "or later",
                    version / 1000, version % 1000 / 10);
    DRIVER_REQUIRED(FIND_MISSING)
    if (missing)
        return FAIL(SNUG_ERROR_NO_DRIVER,
                    "libcuda.so.1 lacks %s; upgrade to a driver for CUDA 11.4 (R470) or later",
                    missing);
    return CUDA(cuInit, 0) == SNUG_OK ? SNUG_OK : SNUG_ERROR_NO_DRIVER;
}

static _Thread_local CUcontext callers_context;

CUcontext driver_callers_context(void) { return callers_context; }

snug_status driver_enter(driver_scope *scope, CUcontext context) {
    CUcontext current = NULL;
    TRY(CUDA(cuCtxGetCurrent, &current));
    TRY(driver_push(context));
    scope->callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    snug_status status = CUDA(cuThreadExchangeStreamCaptureMode, &scope->callers_mode);
    if (status != SNUG_OK) {
        driver_pop(context);
        return status;
    }
    scope->outer_callers_context = callers_context;
    callers_context = current;
    return SNUG_OK;
}

void driver_leave(driver_scope *scope) {
    CUcontext popped;
    callers_context = scope->outer_callers_context;
    driver.cuThreadExchangeStreamCaptureMode(&scope->callers_mode);
    driver.cuCtxPopCurrent(&popped);
}

bool driver_device_has(CUdevice device, CUdevice_attribute attribute) {
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}
