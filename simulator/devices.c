/* Devices, which look like an A100, and their primary contexts. */
#include "sim.h"

#include <stdio.h>

enum { CONTEXT_DEPTH = 16, HOST_NUMA_VIRTUAL_MEMORY = 141 };

struct CUctx_st contexts[SIMGPU_HOST + 1];
static _Thread_local CUcontext stack[CONTEXT_DEPTH];
static _Thread_local int depth;

#define DEMAND_DEVICE(device) CHECK(is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE)

CUresult current_context(CUcontext *context) {
    *context = depth ? stack[depth - 1] : NULL;
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDeviceGetCount(int *count) {
    CALL;
    *count = config.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    CALL;
    DEMAND_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    CALL;
    DEMAND_DEVICE(device);
    snprintf(name, (size_t)length, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    CALL;
    DEMAND_DEVICE(device);
    *uuid = (CUuuid){.bytes[15] = (char)device};
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    CALL;
    DEMAND_DEVICE(device);
    *bytes = config.device_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
#define IS(name) [CU_DEVICE_ATTRIBUTE_##name]
    static const int fixed[CU_DEVICE_ATTRIBUTE_MAX] = {
        IS(MAX_THREADS_PER_BLOCK) = 1024,
        IS(MAX_BLOCK_DIM_X) = 1024,
        IS(MAX_BLOCK_DIM_Y) = 1024,
        IS(MAX_BLOCK_DIM_Z) = 64,
        IS(MAX_GRID_DIM_X) = INT32_MAX,
        IS(MAX_GRID_DIM_Y) = 65535,
        IS(MAX_GRID_DIM_Z) = 65535,
        IS(MAX_SHARED_MEMORY_PER_BLOCK) = 49152,
        IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = 166912,
        IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = 167936,
        IS(WARP_SIZE) = 32,
        IS(MAX_REGISTERS_PER_BLOCK) = 65536,
        IS(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536,
        IS(CLOCK_RATE) = 1410000,
        IS(MEMORY_CLOCK_RATE) = 1593000,
        IS(GLOBAL_MEMORY_BUS_WIDTH) = 5120,
        IS(MULTIPROCESSOR_COUNT) = 108,
        IS(MAX_THREADS_PER_MULTIPROCESSOR) = 2048,
        IS(MAX_BLOCKS_PER_MULTIPROCESSOR) = 32,
        IS(L2_CACHE_SIZE) = 41943040,
        IS(UNIFIED_ADDRESSING) = 1,
        IS(COMPUTE_CAPABILITY_MAJOR) = 8,
        IS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) = 1,
        IS(MEMORY_POOLS_SUPPORTED) = 1};
    CALL;
    DEMAND_DEVICE(device);
    DEMAND(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
                 ? config.virtual_memory
                 : fixed[attribute];
    if ((int)attribute == HOST_NUMA_VIRTUAL_MEMORY) *value = config.host_backing;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *possible, CUdevice device, CUdevice peer) {
    CALL;
    DEMAND_DEVICE(device);
    DEMAND_DEVICE(peer);
    *possible = config.peer_access && device != peer;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CALL;
    DEMAND_DEVICE(device);
    if (!contexts[device].active) {
        CHECK(charge(device, config.context_bytes));
        contexts[device].active = true;
        contexts[device].ledger.contexts++;
    }
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    CALL;
    DEMAND_DEVICE(device);
    *flags = 0;
    *active = contexts[device].active;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    CALL;
    DEMAND(context && context->active && depth < CONTEXT_DEPTH);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *popped) {
    CUcontext context;
    CALL_IF(false);
    CHECK(current_context(&context));
    if (popped) *popped = context;
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    CALL;
    if (depth) depth--;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

/* These two take no lock: peers call them on their warm path, where the real ones cost 10 ns. */
CUresult cuCtxGetCurrent(CUcontext *context) {
    (void)current_context(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    CUcontext context;
    CHECK(current_context(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    CUcontext context;
    CALL;
    DEMAND(!flags);
    CHECK(current_context(&context));
    if (!config.peer_access) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context->peers >> peer->device & 1) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    context->peers |= 1ULL << peer->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    CUcontext context;
    CALL;
    CHECK(current_context(&context));
    CHECK(capture_check_none(context, "cuCtxSynchronize"));
    return context_wait(context);
}
