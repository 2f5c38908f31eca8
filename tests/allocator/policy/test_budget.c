/* Limits, preallocation, trimming and several devices. */
#include "support.h"

#include "snug_framework.h"

TEST(growth_never_passes_the_limit) {
    void *blocks[10], *ptr;
    set("SNUG_LIMIT", "1001MiB");
    for (int i = 0; i < 10; i++) blocks[i] = take(100 * MIB, NULL);
    FAILS(snug_alloc(&ptr, 2 * MIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY,
          "The limit is 1001.00 MiB (SNUG_LIMIT");
    for (int i = 0; i < 10; i += 3) give(blocks[i]);
    take(300 * MIB, NULL);
    assert_int_equal(ledger_of(0).peak_bytes, 1000 * MIB);
    assert_int_equal(stats_of(0).failures, 1);
}

TEST(a_failed_request_takes_nothing) {
    void *ptr;
    CUdeviceptr neighbour;
    set("SIMGPU_SIZE", "4GiB");
    take(GIB, NULL);
    OK(cuMemAlloc(&neighbour, 2 * GIB));
    simgpu_ledger before = ledger_of(0);
    FAILS(snug_alloc(&ptr, 2 * GIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY,
          "Tried to allocate 2.00 GiB");
    assert_int_equal(ledger_of(0).creates, before.creates);
    assert_int_equal(ledger_of(0).stalls, 0);
    OK(cuMemFree(neighbour));
    take(2 * GIB, NULL);
}

static void preallocate_and_grow(void) {
    set("SIMGPU_SIZE", "8GiB");
    set("SNUG_PREALLOCATE", "25%");
    set("SNUG_LIMIT", "3G");
    void *first = take(GIB, NULL), *ptr;
    assert_int_equal(ledger_of(0).bytes, 2 * GIB);
    void *second = take(GIB, NULL), *third = take(GIB, NULL);
    assert_int_equal(snug_alloc(&ptr, 1, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY);
    give(first);
    give(second);
    give(third);
    OK(snug_trim(0, 0));
    assert_int_equal(ledger_of(0).bytes, 2 * GIB);
    assert_int_equal(ledger_of(0).peak_bytes, 3 * GIB);
    OK(snug_preallocate(0, 0));
    OK(snug_trim(0, 0));
    assert_int_equal(stats_of(0).held + ledger_of(0).bytes + ledger_of(0).mappings, 0);
}

TEST(preallocation_and_a_limit_work_together) { preallocate_and_grow(); }

TEST(and_so_they_do_on_segments) {
    set("SIMGPU_VIRTUAL_MEMORY", "0");
    preallocate_and_grow();
}

TEST(preallocated_memory_serves_small_blocks_and_any_stream) {
    OK(snug_preallocate(0, GIB));
    take(1, NULL);
    take(100 * MIB, new_stream());
    assert_int_equal(ledger_of(0).peak_bytes, GIB);
}

TEST(preallocation_above_the_limit_is_refused) {
    void *ptr;
    set("SIMGPU_DEVICES", "2");
    set("SNUG_LIMIT", "1G");
    set("SNUG_PREALLOCATE", "1:2G");
    FAILS(snug_alloc(&ptr, 1, 1, NULL), SNUG_ERROR_INVALID_OPTION,
          "SNUG_PREALLOCATE (2.00 GiB) is above SNUG_LIMIT");
    FAILS(snug_preallocate(0, 2 * GIB), SNUG_ERROR_INVALID_ARGUMENT, "under a limit of 1.00 GiB");
}

TEST(the_headroom_is_only_for_blocks_with_nowhere_else_to_go) {
    set("SIMGPU_SIZE", "2GiB");
    set("SNUG_PREALLOCATE", "100%");
    CUstream other = new_lasting_stream();
    void *gap = take(GIB, other);
    take(512 * MIB, NULL);
    give(gap);
    take(256 * MIB, NULL);
    assert_int_equal(ledger_of(0).bytes, 1536 * MIB);
    take(GIB, NULL);
    assert_in_range(ledger_of(0).bytes, 1792 * MIB, 1808 * MIB);
}

TEST(a_lowered_limit_trims_and_then_refuses_growth) {
    void *kept = take(GIB, NULL), *ptr;
    give(take(GIB, NULL));
    OK(snug_set_limit(0, 512 * MIB));
    assert_int_equal(ledger_of(0).bytes, GIB);
    assert_int_equal(snug_alloc(&ptr, 1, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY);
    give(kept);
    OK(cuCtxSynchronize());
    take(1, NULL);
    assert_in_range(ledger_of(0).bytes, 1, 512 * MIB);
    OK(snug_set_limit(0, SNUG_NO_LIMIT));
    take(2 * GIB, NULL);
}

TEST(a_lowered_limit_binds_memory_that_is_held_already) {
    void *blocks[1000], *ptr;
    size_t granted = 0;
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = take(MIB, NULL);
    for (size_t i = 0; i < COUNT(blocks); i += 2) give(blocks[i]);
    OK(snug_set_limit(0, 600 * MIB));
    assert_int_equal(stats_of(0).held, 1000 * MIB);
    while (snug_alloc(&ptr, MIB, 0, NULL) == SNUG_OK) granted++;
    assert_int_equal(granted, 100);
}

TEST(a_small_block_waits_to_trade_a_large_handle) {
    set("SNUG_LIMIT", "256M");
    give(take(256 * MIB, NULL));
    take(MIB, NULL);
    assert_int_equal(ledger_of(0).stalls, 1);
    assert_int_equal(ledger_of(0).bytes, 2 * MIB);
}

TEST(the_headroom_comes_back_once_a_peak_has_passed) {
    void *blocks[81];
    CUdeviceptr workspace;
    set("SIMGPU_SIZE", "8GiB");
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = take(100 * MIB, NULL);
    for (size_t i = 0; i < COUNT(blocks); i++) give(blocks[i]);
    assert_int_equal(cuMemAlloc(&workspace, 256 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    for (int step = 0; step < 4000; step++) give(take(100 * MIB, NULL));
    OK(cuMemAlloc(&workspace, 512 * MIB));
    assert_int_equal(ledger_of(0).stalls, 0);
}

TEST(but_stays_with_a_job_whose_every_step_needs_it) {
    void *blocks[81];
    set("SIMGPU_SIZE", "8GiB");
    for (int step = 0; step < 300; step++) {
        for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = take(100 * MIB, NULL);
        for (size_t i = 0; i < COUNT(blocks); i++) give(blocks[i]);
    }
    assert_int_equal(ledger_of(0).releases, 0);
}

TEST(a_card_whose_rdma_attribute_lies_gets_memory) {
    set("SIMGPU_RDMA_LIES", "1");
    take(100 * MIB, NULL);
    assert_int_equal(stats_of(0).held, ledger_of(0).bytes);
}

TEST(a_refused_peer_fails_no_allocation) {
    set("SIMGPU_DEVICES", "3");
    set("SIMGPU_MAX_PEERS", "1");
    OK(snug_connect_peers(0, 1));
    OK(snug_connect_peers(0, 2));
    assert_true(snug_has_peer_access(0, 1) && snug_has_peer_access(1, 0));
    assert_false(snug_has_peer_access(0, 2) || snug_has_peer_access(2, 0));
    void *block = take(100 * MIB, NULL);
    OK(cuCtxSynchronize());
    use_device(1);
    work_on(block, 100 * MIB, NULL);
}

TEST(a_frameworks_limit_binds_its_own_blocks_under_the_users) {
    void *ptr;
    set("SIMGPU_SIZE", "8GiB");
    set("SNUG_LIMIT", "4G");
    OK(snug_account_set_fraction(SNUG_ACCOUNT_PYTORCH, 0, 1));
    FAILS(snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, 5 * GIB, 0, NULL),
          SNUG_ERROR_OUT_OF_MEMORY, "SNUG_LIMIT");
    OK(snug_account_set_fraction(SNUG_ACCOUNT_PYTORCH, 0, 0.125));
    assert_int_equal(stats_of(0).limit, GIB);
    give(take(3 * GIB, NULL));
    OK(snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, GIB, 0, NULL));
    FAILS(snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, MIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY,
          "memory fraction");
    OK(snug_account_alloc(SNUG_ACCOUNT_JAX, &ptr, 2 * GIB, 0, NULL));
}

TEST(trim_keeps_what_it_is_told_to) {
    give(take(GIB, NULL));
    OK(snug_trim(0, 256 * MIB));
    assert_in_range(ledger_of(0).bytes, 128 * MIB, 256 * MIB);
    take(GIB, NULL);
}

TEST(an_unused_device_is_never_touched) {
    void *ptr;
    set("SIMGPU_DEVICES", "3");
    set("SNUG_PREALLOCATE", "1G");
    OK(snug_alloc(&ptr, MIB, 1, NULL));
    OK(snug_trim(0, 0));
    OK(snug_set_limit(2, GIB));
    assert_int_equal(stats_of(2).limit, GIB);
    assert_int_equal(ledger_of(1).bytes, GIB);
    assert_int_equal(ledger_of(0).contexts + ledger_of(2).contexts, 0);
    CUcontext current;
    OK(cuCtxGetCurrent(&current));
    assert_null(current);
}

TEST(peer_access_covers_old_and_new_blocks) {
    set("SIMGPU_DEVICES", "2");
    void *old = take(MIB, NULL);
    OK(cuCtxSynchronize());
    use_device(1);
    assert_int_not_equal(cuMemsetD8Async((CUdeviceptr)old, 0, MIB, NULL), CUDA_SUCCESS);
    OK(snug_enable_peer_access(0, 1));
    void *young = take(GIB, NULL);
    OK(cuCtxSynchronize());
    use_device(1);
    work_on(old, MIB, NULL);
    work_on(young, GIB, NULL);
    OK(snug_record_stream(young, NULL));
    give(young);
    assert_ptr_not_equal(take(GIB, NULL), young);
}

TEST(peer_access_is_refused_where_there_is_none) {
    set("SIMGPU_DEVICES", "2");
    set("SIMGPU_PEER_ACCESS", "0");
    FAILS(snug_enable_peer_access(0, 1), SNUG_ERROR_INVALID_DEVICE, "no peer access");
    take(MIB, NULL);
}

RUN_TESTS(CASE(growth_never_passes_the_limit), CASE(a_failed_request_takes_nothing),
          CASE(preallocation_and_a_limit_work_together), CASE(and_so_they_do_on_segments),
          CASE(preallocated_memory_serves_small_blocks_and_any_stream),
          CASE(preallocation_above_the_limit_is_refused),
          CASE(the_headroom_is_only_for_blocks_with_nowhere_else_to_go),
          CASE(a_lowered_limit_trims_and_then_refuses_growth),
          CASE(a_lowered_limit_binds_memory_that_is_held_already),
          CASE(a_small_block_waits_to_trade_a_large_handle),
          CASE(the_headroom_comes_back_once_a_peak_has_passed),
          CASE(but_stays_with_a_job_whose_every_step_needs_it),
          CASE(a_card_whose_rdma_attribute_lies_gets_memory),
          CASE(a_refused_peer_fails_no_allocation),
          CASE(a_frameworks_limit_binds_its_own_blocks_under_the_users),
          CASE(trim_keeps_what_it_is_told_to), CASE(an_unused_device_is_never_touched),
          CASE(peer_access_covers_old_and_new_blocks),
          CASE(peer_access_is_refused_where_there_is_none))
