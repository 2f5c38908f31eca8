/* When freed memory may change hands. The simulator aborts on any reuse that comes too early. */
#include "support.h"

#include "snug_framework.h"

#include <pthread.h>

static atomic_bool gate;

TEST(a_stream_reuses_its_own_memory_at_once) {
    CUstream streams[] = {new_stream(), new_lasting_stream(), CU_STREAM_PER_THREAD, NULL};
    for (size_t i = 0; i < COUNT(streams); i++) {
        void *first = take(8 * MIB, streams[i]);
        give(first);
        assert_ptr_equal(take(8 * MIB, streams[i]), first);
    }
    assert_int_equal(ledger_of(0).stalls, 0);
}

TEST(another_stream_gets_it_once_the_work_has_finished) {
    CUstream busy = new_lasting_stream(), other = new_lasting_stream();
    void *first = take(64 * MIB, busy);
    give(first);
    assert_ptr_not_equal(take(64 * MIB, other), first);
    OK(cuCtxSynchronize());
    assert_ptr_equal(take(64 * MIB, other), first);
}

TEST(at_the_limit_it_waits_for_other_streams_memory) {
    set("SNUG_LIMIT", "128M");
    give(take(64 * MIB, new_stream()));
    give(take(64 * MIB, new_lasting_stream()));
    take(128 * MIB, NULL);
    assert_int_equal(ledger_of(0).stalls, 1);
    assert_int_equal(stats_of(0).waits, 1);
}

TEST(a_recorded_stream_holds_the_block_back) {
    CUstream users[] = {new_stream(), new_lasting_stream()};
    void *block = take(64 * MIB, NULL);
    OK(cuCtxSynchronize());
    work_on(block, MIB, users[0]);
    simgpu_block_stream(users[1], &gate);
    for (int i = 0; i < 4; i++) OK(snug_record_stream(block, users[i % 2]));
    give(block);
    OK(cuStreamSynchronize(users[0]));
    assert_ptr_not_equal(take(64 * MIB, NULL), block);
    assert_int_equal(stats_of(0).pending, 64 * MIB);
    gate = true;
    OK(cuCtxSynchronize());
    assert_ptr_equal(take(64 * MIB, NULL), block);
}

TEST(a_block_freed_on_another_stream_belongs_to_that_one) {
    CUstream first = new_stream(), second = new_lasting_stream();
    void *block = take(64 * MIB, first);
    OK(cuStreamSynchronize(first));
    OK(cuStreamDestroy(first));
    work_on(block, 64 * MIB, second);
    simgpu_unclaim((CUdeviceptr)block, 1);
    OK(snug_free_async(block, second));
    assert_ptr_not_equal(take(64 * MIB, NULL), block);
    assert_ptr_equal(take(64 * MIB, second), block);
}

static void recycle_a_handle(void) {
    CUstream old = new_stream();
    give(take(64 * MIB, old));
    OK(cuStreamDestroy(old));
    assert_ptr_equal(new_stream(), old);
    give(take(64 * MIB, old));
    OK(cuStreamDestroy(old));
    OK(snug_trim(0, 0));
    assert_int_equal(ledger_of(0).bytes, 0);
}

TEST(a_recycled_handle_is_another_stream) { recycle_a_handle(); }

TEST(also_on_a_driver_without_stream_ids) {
    OK(snug_trim(0, 0));
    driver.cuStreamGetId = NULL;
    recycle_a_handle();
}

TEST(a_block_that_outlived_its_stream_stays_live) {
    CUstream old = new_stream();
    void *block = take(MIB, old);
    OK(cuStreamDestroy(old));
    new_stream();
    FAILS(snug_free(block), SNUG_ERROR_INVALID_ARGUMENT, "was destroyed");
    assert_int_equal(stats_of(0).live, MIB);
}

TEST(short_lived_streams_leave_nothing_behind) {
    set("SIMGPU_LAG", "10");
    for (int i = 0; i < 3000; i++) {
        CUstream stream = new_stream();
        give(take((size_t)(1 + i % 7) * MIB, stream));
        OK(cuStreamDestroy(stream));
    }
    assert_in_range(ledger_of(0).events, 1, 200);
    assert_in_range(stats_of(0).peak_held, 1, 256 * MIB);
}

static void *take_per_thread(void *block) {
    return *(void **)block = take(8 * MIB, CU_STREAM_PER_THREAD);
}

static void *take_and_give_per_thread(void *block) {
    give(take_per_thread(block));
    return NULL;
}

TEST(each_thread_has_its_own_default_stream) {
    void *first, *second;
    on_thread(take_and_give_per_thread, &first);
    on_thread(take_per_thread, &second);
    assert_ptr_not_equal(first, second);
    give(second);
    OK(snug_trim(0, 0));
    assert_int_equal(ledger_of(0).bytes, 0);
    FAILS(snug_vouch_for_stream(0, CU_STREAM_PER_THREAD), SNUG_ERROR_INVALID_ARGUMENT,
          "ends with its thread");
}

TEST(a_stream_of_another_device_is_refused) {
    void *ptr;
    set("SIMGPU_DEVICES", "2");
    FAILS(snug_alloc(&ptr, MIB, 1, new_stream()), SNUG_ERROR_INVALID_ARGUMENT, "does not belong");
}

TEST(a_framework_can_ask_for_every_stream_to_pass) {
    OK(snug_fence_every_stream(0));
    CUstream producer = new_lasting_stream(), consumer = new_lasting_stream(),
             third = new_lasting_stream();
    void *block = take(64 * MIB, producer);
    OK(cuStreamSynchronize(producer));
    simgpu_block_stream(consumer, &gate);
    work_on(block, 64 * MIB, consumer); /* not recorded */
    give(block);
    for (int i = 0; i < 3; i++) {
        assert_ptr_not_equal(take(64 * MIB, third), block);
        OK(cuStreamSynchronize(third));
    }
    gate = true;
    OK(cuCtxSynchronize());
    assert_ptr_equal(take(64 * MIB, third), block);
}

static void *allocate_then_open(void *stream) {
    while (!stats_of(0).waits) sched_yield();
    take(MIB, stream);
    gate = true;
    return NULL;
}

TEST(a_wait_lets_other_threads_allocate) {
    pthread_t thread;
    set("SNUG_LIMIT", "130M");
    CUstream blocked = new_lasting_stream();
    simgpu_block_stream(blocked, &gate);
    give(take(128 * MIB, blocked));
    OK(pthread_create(&thread, NULL, allocate_then_open, blocked));
    take(120 * MIB, NULL);
    OK(pthread_join(thread, NULL));
}

static atomic_bool done;

static void *churn(void *stream) {
    while (!done) give(take(MIB, stream));
    return NULL;
}

TEST(a_busy_stream_cannot_starve_a_waiting_call) {
    pthread_t thread;
    set("SNUG_LIMIT", "128M");
    CUstream busy = new_lasting_stream();
    give(take(128 * MIB, busy));
    OK(pthread_create(&thread, NULL, churn, busy));
    take(120 * MIB, NULL);
    done = true;
    OK(pthread_join(thread, NULL));
}

TEST(a_stream_that_never_finishes_ends_in_an_error) {
    void *ptr;
    set("SNUG_LIMIT", "128M");
    use_fast_clock();
    CUstream blocked = new_lasting_stream();
    simgpu_block_stream(blocked, &gate);
    give(take(128 * MIB, blocked));
    FAILS(snug_alloc(&ptr, 64 * MIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY, "did not finish in time");
    FAILS(snug_trim(0, 0), SNUG_ERROR_TIMEOUT, "still held");
    gate = true;
    take(64 * MIB, NULL);
    assert_int_equal(stats_of(0).live, 64 * MIB);
}

static bool open_after_a_minute(void) {
    gate = libc.now_ns() > 60000000000;
    return false;
}

static bool interrupt_after_a_minute(void) { return libc.now_ns() > 60000000000; }

static snug_status pytorch_behind_a_blocked_stream(bool (*check)(void)) {
    void *ptr;
    set("SNUG_LIMIT", "128M");
    use_fast_clock();
    snug_set_interrupt_check(check);
    CUstream blocked = new_lasting_stream();
    simgpu_block_stream(blocked, &gate);
    give(take(128 * MIB, blocked));
    return snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, 64 * MIB, 0, NULL);
}

TEST(pytorch_waits_for_as_long_as_it_takes) {
    OK(pytorch_behind_a_blocked_stream(open_after_a_minute));
}

TEST(unless_it_is_interrupted) {
    FAILS(pytorch_behind_a_blocked_stream(interrupt_after_a_minute), SNUG_ERROR_INTERRUPTED,
          "interrupted");
    assert_int_equal(stats_of(0).live, 0);
}

TEST(a_block_freed_during_a_capture_comes_back_after_its_stream_has_gone) {
    CUgraph graph;
    set("SNUG_LIMIT", "128M");
    CUstream captured = new_stream();
    void *block = take(128 * MIB, captured);
    simgpu_unclaim((CUdeviceptr)block, 1);
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(snug_free_eventually(block));
    OK(cuStreamEndCapture(captured, &graph));
    OK(cuGraphDestroy(graph));
    OK(cuStreamDestroy(captured));
    assert_int_equal(stats_of(0).pending, 128 * MIB);
    take(128 * MIB, NULL);
}

static void free_during_a_capture(void *block, CUstream captured) {
    CUgraph graph;
    simgpu_unclaim((CUdeviceptr)block, 1);
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(snug_free_eventually(block));
    give(take(MIB, NULL));
    OK(cuStreamEndCapture(captured, &graph));
    OK(cuGraphDestroy(graph));
}

TEST(a_block_freed_during_a_capture_serves_its_streams_next_request) {
    CUstream captured = new_stream();
    void *block = take(128 * MIB, captured);
    for (int round = 0; round < 3; round++) {
        free_during_a_capture(block, captured);
        assert_ptr_equal(take(128 * MIB, captured), block);
    }
}

TEST(a_block_freed_during_a_capture_still_waits_for_its_recorded_uses) {
    CUstream captured = new_stream(), other = new_lasting_stream();
    void *block = take(128 * MIB, captured);
    OK(snug_record_stream(block, other));
    simgpu_block_stream(other, &gate);
    free_during_a_capture(block, captured);
    take(128 * MIB, captured);
    assert_int_equal(stats_of(0).pending, 128 * MIB);
    gate = true;
    OK(cuCtxSynchronize());
    assert_ptr_equal(take(128 * MIB, captured), block);
}

TEST(a_blocked_stream_does_not_hold_up_the_others) {
    set("SNUG_LIMIT", "128M");
    CUstream blocked = new_lasting_stream();
    simgpu_block_stream(blocked, &gate);
    give(take(64 * MIB, blocked));
    give(take(64 * MIB, new_lasting_stream()));
    take(64 * MIB, NULL);
    assert_int_equal(stats_of(0).live, 64 * MIB);
}

TEST(a_captured_stream_is_refused_and_its_capture_survives) {
    CUstream captured = new_stream();
    CUgraph graph;
    void *block = take(MIB, captured), *ptr;
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(snug_alloc(&ptr, MIB, 0, captured), SNUG_ERROR_CAPTURE, "being captured");
    FAILS(snug_free(block), SNUG_ERROR_CAPTURE, "being captured");
    OK(cuStreamEndCapture(captured, &graph));
    OK(cuGraphDestroy(graph));
    give(block);
}

TEST(other_streams_go_on_during_a_capture) {
    CUstream captured = new_lasting_stream(), other = new_stream();
    CUgraph graph;
    give(take(64 * MIB, captured));
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    give(take(128 * MIB, other));
    OK(snug_trim(0, 0));
    assert_int_equal(ledger_of(0).bytes, 64 * MIB);
    OK(cuStreamEndCapture(captured, &graph));
    OK(cuGraphDestroy(graph));
    OK(snug_trim(0, 0));
    assert_int_equal(ledger_of(0).bytes, 0);
}

RUN_TESTS(CASE(a_stream_reuses_its_own_memory_at_once),
          CASE(another_stream_gets_it_once_the_work_has_finished),
          CASE(at_the_limit_it_waits_for_other_streams_memory),
          CASE(a_recorded_stream_holds_the_block_back),
          CASE(a_block_freed_on_another_stream_belongs_to_that_one),
          CASE(a_recycled_handle_is_another_stream), CASE(also_on_a_driver_without_stream_ids),
          CASE(a_block_that_outlived_its_stream_stays_live),
          CASE(short_lived_streams_leave_nothing_behind),
          CASE(each_thread_has_its_own_default_stream), CASE(a_stream_of_another_device_is_refused),
          CASE(a_framework_can_ask_for_every_stream_to_pass),
          CASE(a_wait_lets_other_threads_allocate),
          CASE(a_busy_stream_cannot_starve_a_waiting_call),
          CASE(a_stream_that_never_finishes_ends_in_an_error),
          CASE(pytorch_waits_for_as_long_as_it_takes), CASE(unless_it_is_interrupted),
          CASE(a_block_freed_during_a_capture_comes_back_after_its_stream_has_gone),
          CASE(a_block_freed_during_a_capture_serves_its_streams_next_request),
          CASE(a_block_freed_during_a_capture_still_waits_for_its_recorded_uses),
          CASE(a_blocked_stream_does_not_hold_up_the_others),
          CASE(a_captured_stream_is_refused_and_its_capture_survives),
          CASE(other_streams_go_on_during_a_capture))
