/* Green contexts. Each has streams of its own, a NULL stream among them, and shares the memory of
 * its device's primary context. A CUgreenCtx is here the same pointer as its CUcontext. */
#include "sim.h"

#if CUDA_VERSION >= 12050

/* The rule for an A100: a part has at least four processors, and an even number. */
enum { FEWEST_PROCESSORS = 4, PROCESSOR_STEP = 2 };

static CUdevResource processors(unsigned count) {
    return (CUdevResource){.type = count ? CU_DEV_RESOURCE_TYPE_SM : CU_DEV_RESOURCE_TYPE_INVALID,
                           .sm.smCount = count};
}

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
    int count;
    DEMAND(type == CU_DEV_RESOURCE_TYPE_SM);
    CHECK(cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    *resource = processors((unsigned)count);
    return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *parts, unsigned *count,
                                     const CUdevResource *whole, CUdevResource *remainder,
                                     unsigned flags, unsigned at_least) {
    (void)flags;
    DEMAND(whole->type == CU_DEV_RESOURCE_TYPE_SM && at_least <= whole->sm.smCount);
    unsigned all = whole->sm.smCount;
    unsigned each = (unsigned)round_up(max_of(at_least, FEWEST_PROCESSORS), PROCESSOR_STEP);
    *count = parts ? (unsigned)min_of(*count, all / each) : all / each;
    for (unsigned i = 0; parts && i < *count; i++) parts[i] = processors(each);
    if (remainder) *remainder = processors(all - *count * each);
    return CUDA_SUCCESS;
}

/* Kernels take no time here, so one descriptor serves for any set of processors. */
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *descriptor, CUdevResource *resources,
                                   unsigned count) {
    static char only_descriptor;
    DEMAND(count && resources->type == CU_DEV_RESOURCE_TYPE_SM);
    *descriptor = (CUdevResourceDesc)&only_descriptor;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc descriptor, CUdevice device,
                          unsigned flags) {
    CALL;
    DEMAND(descriptor && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    return context_create_green(device, (CUcontext *)green);
}

static CUresult context_of(CUgreenCtx green, CUcontext *context) {
    *context = (CUcontext)green;
    CHECK(context_check(*context));
    return (*context)->owner != *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    CALL;
    return context_of(green, context);
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    CUcontext context;
    CALL;
    CHECK(context_of(green, &context));
    return context_destroy(context);
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority) {
    CUcontext context;
    CALL;
    (void)priority;
    CHECK(context_of(green, &context));
    DEMAND(flags == CU_STREAM_NON_BLOCKING);
    *stream = stream_create(context, false);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green) {
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    bool is_green = queue->context->owner != queue->context;
    if (is_green && stream == CU_STREAM_PER_THREAD) return CUDA_ERROR_INVALID_HANDLE;
    if (context) *context = queue->context->owner;
    if (green) *green = is_green ? (CUgreenCtx)queue->context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green) {
    return cuStreamGetCtx_v2(stream, NULL, green);
}

#endif
