/* Each test plants a bug in snug, mostly by replacing an entry of its driver table, and expects the
 * simulator to catch it. test_streams.c and test_blocks.c run the same steps without the bug. */
#include "support.h"

static void start(void) {
    simgpu_count_violations();
    OK(snug_trim(0, 0));
}

static void assert_caught(simgpu_violation kind) { assert_true(simgpu_violations(kind) > 0); }

static CUresult always_finished(CUevent event) {
    return event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

TEST(an_early_unmap) {
    start();
    driver.cuEventQuery = always_finished;
    give(take(8 * MIB, NULL));
    OK(snug_trim(0, 0));
    assert_caught(SIMGPU_EARLY_UNMAP);
}

TEST(an_unfenced_reuse_on_another_stream) {
    start();
    driver.cuEventQuery = always_finished;
    give(take(8 * MIB, new_stream()));
    take(8 * MIB, new_stream());
    assert_caught(SIMGPU_UNFENCED_STREAM);
}

static CUresult create_untimed(CUevent *event, unsigned flags) {
    return cuEventCreate(event, flags | CU_EVENT_DISABLE_TIMING);
}

TEST(a_change_of_alias_behind_an_untimed_event) {
    start();
    driver.cuEventCreate = create_untimed;
    void *gap = take(64 * MIB, NULL);
    take(8 * MIB, NULL);
    give(gap);
    take(160 * MIB, NULL);
    assert_caught(SIMGPU_UNFENCED_ALIAS);
}

static CUresult same_id(CUstream stream, unsigned long long *id) {
    *id = (uintptr_t)stream;
    return CUDA_SUCCESS;
}

TEST(a_recycled_handle_taken_for_the_old_stream) {
    start();
    driver.cuStreamGetId = same_id;
    CUstream old = new_stream();
    give(take(8 * MIB, old));
    OK(cuStreamDestroy(old));
    take(8 * MIB, new_stream());
    assert_caught(SIMGPU_UNFENCED_STREAM);
}

TEST(a_dead_stream) {
    start();
    CUstream stream = new_lasting_stream();
    give(take(8 * MIB, stream));
    OK(cuStreamDestroy(stream));
    assert_int_equal(snug_trim(0, 0), SNUG_ERROR_DRIVER);
    assert_caught(SIMGPU_DEAD_STREAM);
}

TEST(a_deadlock) {
    static atomic_bool opened_after_the_allocation;
    void *ptr;
    set("SIMGPU_DEADLOCK_MS", "20");
    start();
    driver.cuEventQuery = cuEventSynchronize;
    CUstream blocked = new_stream();
    simgpu_block_stream(blocked, &opened_after_the_allocation);
    give(take(8 * MIB, blocked));
    assert_int_equal(snug_alloc(&ptr, 8 * MIB, 0, NULL), SNUG_ERROR_DRIVER);
    assert_caught(SIMGPU_DEADLOCK);
}

static CUresult keep_mode(CUstreamCaptureMode *mode) {
    return mode ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

TEST(an_illegal_call_during_a_capture) {
    CUgraph graph;
    start();
    driver.cuThreadExchangeStreamCaptureMode = keep_mode;
    CUstream captured = new_stream();
    give(take(8 * MIB, new_stream()));
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_int_equal(snug_trim(0, 0), SNUG_ERROR_DRIVER);
    assert_int_equal(cuStreamEndCapture(captured, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_caught(SIMGPU_ILLEGAL_IN_CAPTURE);
}

static CUresult map_the_first_handle(CUdeviceptr address, size_t size, size_t offset,
                                     CUmemGenericAllocationHandle handle,
                                     unsigned long long flags) {
    static CUmemGenericAllocationHandle first;
    if (!first) first = handle;
    return cuMemMap(address, size, offset, first, flags);
}

TEST(two_live_blocks_on_one_handle) {
    start();
    driver.cuMemMap = map_the_first_handle;
    for (int i = 0; i < 3; i++) take(MIB, NULL);
    assert_caught(SIMGPU_SHARED_BYTES);
}

TEST(two_live_blocks_at_one_address) {
    start();
    OK(snug_free(take(MIB, NULL))); /* its owner goes on using it */
    take(MIB, NULL);
    assert_caught(SIMGPU_SHARED_BYTES);
}

static CUresult grant_nothing(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                              size_t count) {
    return address && size && access && count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

TEST(a_mapping_without_access) {
    void *ptr;
    start();
    driver.cuMemSetAccess = grant_nothing;
    OK(snug_alloc(&ptr, MIB, 0, NULL));
    use_device(0);
    assert_int_equal(cuMemsetD8Async((CUdeviceptr)ptr, 0, MIB, NULL), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_caught(SIMGPU_BAD_ADDRESS);
}

RUN_TESTS(CASE(an_early_unmap), CASE(an_unfenced_reuse_on_another_stream),
          CASE(a_change_of_alias_behind_an_untimed_event),
          CASE(a_recycled_handle_taken_for_the_old_stream), CASE(a_dead_stream), CASE(a_deadlock),
          CASE(an_illegal_call_during_a_capture), CASE(two_live_blocks_on_one_handle),
          CASE(two_live_blocks_at_one_address), CASE(a_mapping_without_access))
