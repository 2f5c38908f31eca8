/* Contexts other than the primary ones, by the rules in cuda.h. */
#include "support.h"

static CUcontext current(void) {
    CUcontext context;
    OK(cuCtxGetCurrent(&context));
    return context;
}

static CUcontext new_context(int device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuCtxCreate(&context, NULL, 0, device));
    return context;
}

static CUgreenCtx new_green_context(CUcontext *converted) {
    CUdevResource all, part, rest;
    CUdevResourceDesc descriptor;
    CUgreenCtx green;
    unsigned parts = 1;
    use_device(0);
    OK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevSmResourceSplitByCount(&part, &parts, &all, &rest, 0, 7));
    assert_int_equal(part.sm.smCount, 8);
    assert_int_equal(rest.sm.smCount, all.sm.smCount - 8);
    OK(cuDevResourceGenerateDesc(&descriptor, &part, 1));
    OK(cuGreenCtxCreate(&green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuCtxFromGreenCtx(converted, green));
    return green;
}

static unsigned long long id_of(CUcontext context) {
    unsigned long long id;
    OK(cuCtxGetId(context, &id));
    return id;
}

/* An event of the current context, behind unfinished work on the stream. */
static CUevent after_work_on(CUstream stream) {
    CUdeviceptr memory;
    CUevent event;
    OK(cuMemAlloc(&memory, MIB));
    work_on((void *)memory, MIB, stream);
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, stream));
    return event;
}

TEST(each_context_has_its_own_default_streams_and_events) {
    CUcontext owner;
    CUdevice device;
    set("SIMGPU_DEVICES", "2");
    use_device(1);
    CUcontext primary = current(), other = new_context(1);
    assert_ptr_equal(current(), other);
    assert_int_not_equal(id_of(NULL), id_of(primary));
    OK(cuCtxGetDevice(&device));
    assert_int_equal(device, 1);
    OK(cuStreamGetCtx(CU_STREAM_PER_THREAD, &owner));
    assert_ptr_equal(owner, other);
    CUevent event = after_work_on(NULL);

    OK(cuCtxPopCurrent(NULL));
    OK(cuStreamGetCtx(CU_STREAM_PER_THREAD, &owner));
    assert_ptr_equal(owner, primary);
    OK(cuCtxSynchronize());
    assert_int_equal(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    assert_int_equal(cuEventRecord(event, NULL), CUDA_ERROR_INVALID_HANDLE);
    OK(cuStreamWaitEvent(NULL, event, 0));
    OK(cuStreamSynchronize(NULL));
    OK(cuEventQuery(event));
    OK(cuEventDestroy(event));
}

TEST(a_destroyed_context_takes_its_resources_along) {
    static CUevent event; /* it can never be destroyed, and must not look like a leak */
    CUstream stream;
    unsigned long long id;
    set("SIMGPU_CONTEXT_SIZE", "100MiB");
    simgpu_count_violations();
    CUcontext context = new_context(0);
    unsigned long long former_id = id_of(context);
    OK(cuStreamCreate(&stream, 0));
    event = after_work_on(stream);
    assert_int_equal(ledger_of(0).bytes, 102 * MIB);
    OK(cuCtxDestroy(context));
    assert_int_equal(ledger_of(0).bytes, 0);
    assert_null(current());
    assert_int_equal(cuCtxGetId(context, &id), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    assert_int_equal(simgpu_violations(SIMGPU_DEAD_CONTEXT), 0);

    assert_int_equal(cuCtxPushCurrent(context), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    assert_int_equal(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    assert_ptr_equal(new_context(0), context);
    assert_int_not_equal(id_of(context), former_id);
    assert_int_equal(cuEventQuery(event), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    assert_int_equal(simgpu_violations(SIMGPU_DEAD_CONTEXT), 2);
    assert_int_equal(simgpu_violations(SIMGPU_DEAD_STREAM), 1);
}

TEST(a_green_stream_names_its_own_context_and_takes_the_primary_ones_events) {
    CUcontext converted, owner;
    CUstream stream;
    CUgreenCtx green = new_green_context(&converted), found;
    OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    OK(cuStreamGetCtx(stream, &owner));
    assert_ptr_equal(owner, converted);
    assert_ptr_not_equal(owner, current());
    OK(cuStreamGetCtx_v2(stream, &owner, &found));
    assert_true(owner == current() && found == green);
    OK(cuEventDestroy(after_work_on(stream)));
    OK(cuGreenCtxDestroy(green));
    assert_int_equal(cuStreamQuery(stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

TEST(a_green_null_stream_is_covered_by_the_primary_context_but_not_by_its_null_stream) {
    CUcontext converted;
    new_green_context(&converted);
    OK(cuCtxPushCurrent(converted));
    CUevent event = after_work_on(NULL);
    OK(cuCtxPopCurrent(NULL));
    OK(cuStreamSynchronize(NULL));
    assert_int_equal(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    OK(cuCtxSynchronize());
    OK(cuEventQuery(event));
    OK(cuEventDestroy(event));
}

TEST(the_callers_version_chooses_the_form_of_a_call) {
    void *function;
    OK(cuGetProcAddress("cuStreamGetCtx", &function, 12000, 0, NULL));
    assert_ptr_equal(function, cuStreamGetCtx);
    OK(cuGetProcAddress("cuStreamGetCtx", &function, 12050, 0, NULL));
    assert_ptr_equal(function, cuStreamGetCtx_v2);
}

RUN_TESTS(CASE(each_context_has_its_own_default_streams_and_events),
          CASE(a_destroyed_context_takes_its_resources_along),
          CASE(a_green_stream_names_its_own_context_and_takes_the_primary_ones_events),
          CASE(a_green_null_stream_is_covered_by_the_primary_context_but_not_by_its_null_stream),
          CASE(the_callers_version_chooses_the_form_of_a_call))
