/* Contexts, and each thread's stack of current ones. A primary context lasts as long as the
 * process. The handle of any other is the next to be handed out once it is destroyed, so only
 * cuCtxGetId tells two contexts apart for good. */
#include "sim.h"

enum { CONTEXT_DEPTH = 16 };

static struct CUctx_st primaries[SIMGPU_MAX_DEVICES];
static CUcontext destroyed;
static uint64_t ids;
static _Thread_local CUcontext stack[CONTEXT_DEPTH];
static _Thread_local int depth;

CUcontext primary_context(int device) { return &primaries[device]; }

static CUcontext top(void) { return depth ? stack[depth - 1] : NULL; }

/* A context that another thread destroys stays current, and cuda.h defines the error. */
CUresult current_context(CUcontext *context) {
    *context = top();
    if (!*context) return CUDA_ERROR_INVALID_CONTEXT;
    return (*context)->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_check(CUcontext context) {
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    if (context->id) return CUDA_SUCCESS;
    violation(SIMGPU_DEAD_CONTEXT, "context %p is used after it was destroyed", (void *)context);
    return CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult pay_for_context(int device) {
    DEMAND_DEVICE(device);
    CHECK(charge(device, config.context_bytes));
    ledgers[device].contexts++;
    return CUDA_SUCCESS;
}

static CUcontext start(CUcontext context, int device) {
    *context = (struct CUctx_st){.device = device, .id = ++ids, .owner = context};
    return context;
}

static CUcontext take_handle(void) {
    CUcontext handle = destroyed ?: sim_calloc(sizeof *handle);
    destroyed = handle->next_destroyed;
    return handle;
}

static CUresult start_primary(int device) {
    DEMAND_DEVICE(device);
    if (primaries[device].id) return CUDA_SUCCESS;
    CHECK(pay_for_context(device));
    start(&primaries[device], device);
    return CUDA_SUCCESS;
}

CUresult context_create_green(int device, CUcontext *created) {
    CHECK(start_primary(device));
    *created = start(take_handle(), device);
    (*created)->owner = &primaries[device];
    return CUDA_SUCCESS;
}

CUresult context_destroy(CUcontext context) {
    CHECK(capture_check_none(context, "destroying its context"));
    CHECK(context_wait(context));
    streams_end_with(context);
    while (context->allocations) plain_destroy(context->allocations);
    if (context->owner == context) refund(context->device, config.context_bytes);
    if (top() == context) depth--;
    context->id = 0;
    context->next_destroyed = destroyed;
    destroyed = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CALL;
    CHECK(start_primary(device));
    *context = &primaries[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    CALL;
    DEMAND(is_device(device) && primaries[device].id);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    CALL;
    DEMAND_DEVICE(device);
    *flags = 0;
    *active = primaries[device].id != 0;
    return CUDA_SUCCESS;
}

CUresult create_v2(CUcontext *, unsigned, CUdevice) EXPORTED_AS(cuCtxCreate_v2);
CUresult create_v2(CUcontext *context, unsigned flags, CUdevice device) {
    CALL;
    DEMAND(!(flags & ~(unsigned)CU_CTX_FLAGS_MASK) && depth < CONTEXT_DEPTH);
    CHECK(pay_for_context(device));
    *context = stack[depth++] = start(take_handle(), device);
    return CUDA_SUCCESS;
}

CUresult create_v4(CUcontext *, const void *, unsigned, CUdevice) EXPORTED_AS(cuCtxCreate_v4);
CUresult create_v4(CUcontext *context, const void *parameters, unsigned flags, CUdevice device) {
    (void)parameters; /* they share out processors, which the simulator does not have */
    return create_v2(context, flags, device);
}

CUresult cuCtxDestroy(CUcontext context) {
    CALL;
    CHECK(context_check(context));
    if (context->owner != context || context == &primaries[context->device])
        return CUDA_ERROR_INVALID_CONTEXT;
    return context_destroy(context);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    CALL;
    DEMAND(context && depth < CONTEXT_DEPTH);
    CHECK(context_check(context));
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *popped) {
    CALL_IF(false);
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    if (popped) *popped = top();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    CALL;
    if (context) CHECK(context_check(context));
    if (depth) depth--;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

/* These two take no lock: peers call them on their warm path, where the real ones cost 10 ns. */
CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = top();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    CUcontext context;
    CHECK(current_context(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult get_device_v2(CUdevice *, CUcontext) EXPORTED_AS(cuCtxGetDevice_v2);
CUresult get_device_v2(CUdevice *device, CUcontext context) {
    CALL;
    CHECK(context ? context_check(context) : current_context(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

/* cuda.h lists an error for a destroyed context here, so asking is no violation. */
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    CALL;
    if (!context) CHECK(current_context(&context));
    if (!context->id) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    CUcontext context;
    CALL;
    DEMAND(!flags);
    CHECK(current_context(&context));
    CHECK(context_check(peer));
    if (!config.peer_access) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context->owner->peers >> peer->device & 1) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    CHECK(devices_connect(context->device, peer->device));
    context->owner->peers |= 1ULL << peer->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    CUcontext context;
    CALL;
    CHECK(current_context(&context));
    CHECK(capture_check_none(context, "cuCtxSynchronize"));
    return context_wait(context);
}
