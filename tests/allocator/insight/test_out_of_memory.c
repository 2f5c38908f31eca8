/* Each verdict has a test that provokes it, and one that comes close and must not. */
#include "support.h"

#include "snug_framework.h"

#include <stdio.h>

static const char *failure_of(size_t size) {
    void *ptr;
    assert_int_equal(snug_alloc(&ptr, size, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY);
    size_t lines = 1;
    for (const char *each = snug_last_error(); *each; each++) lines += *each == '\n';
    assert_in_range(lines, 5, 15);
    assert_contains(snug_last_error(), "\nNext: ");
    return snug_last_error();
}

static void neighbour_takes(size_t size) {
    use_device(0);
    OK(cuMemAlloc(&(CUdeviceptr){0}, size));
}

TEST(too_large_with_the_largest_blocks_and_their_age) {
    set("SIMGPU_SIZE", "8GiB");
    use_fast_clock();
    take(3 * GIB, NULL);
    libc.sleep_ns(600000000); /* ten minutes */
    for (size_t i = 0; i < 40; i++) take(i < 32 ? 128 * MIB : i * KIB, NULL);
    const char *report = failure_of(2 * GIB);
    assert_contains(report, "32 x  128.00 MiB =    4.00 GiB, from 0 s to 0 s old\n       1 x    "
                            "3.00 GiB =    3.00 GiB, 10 min old");
    assert_contains(report, "Verdict: the job is too large for this card. It had reached 9.00 GiB, "
                            "and its full need is unknown.");
}

TEST(your_cap) {
    set("SIMGPU_SIZE", "8GiB");
    set("SNUG_LIMIT", "2G");
    take(GIB, NULL);
    assert_contains(failure_of(5 * GIB), "Verdict: your cap");
}

TEST(not_the_cap_if_the_card_is_too_small_as_well) {
    set("SIMGPU_SIZE", "8GiB");
    set("SNUG_LIMIT", "7G");
    take(6 * GIB, NULL);
    assert_contains(failure_of(3 * GIB),
                    "Verdict: the job is too large for this card. It had reached 9.00 GiB");
}

TEST(another_process) {
    set("SIMGPU_SIZE", "8GiB");
    neighbour_takes(5 * GIB);
    take(2 * GIB, NULL);
    assert_contains(failure_of(2 * GIB), "Verdict: another process");
    assert_contains(snug_last_error(), "--idle-release");
}

TEST(not_another_process_for_what_a_context_takes) {
    set("SIMGPU_SIZE", "8GiB");
    set("SIMGPU_CONTEXT_SIZE", "1GiB");
    take(6 * GIB, NULL);
    assert_contains(failure_of(GIB + 256 * MIB),
                    "Verdict: the job is too large for this card. It had reached 7.25 GiB");
}

TEST(one_outsized_request) {
    set("SIMGPU_SIZE", "8GiB");
    take(2 * GIB, NULL);
    assert_contains(failure_of(7 * GIB), "Verdict: one outsized request");
    assert_contains(failure_of(70 * GIB), "Verdict: one outsized request");
    take(3 * GIB, NULL);
    assert_contains(failure_of(4 * GIB), "Verdict: the job is too large");
}

/* Steps that each allocate 2 GiB, after a model of 1 GiB. Every `every`th keeps `kept` bytes. */
static const char *failure_after_steps(int steps, int every, size_t kept) {
    set("SIMGPU_SIZE", "8GiB");
    take(GIB, NULL);
    for (int step = 1; step <= steps; step++) {
        give(take(2 * GIB, NULL));
        if (kept && step % every == 0) take(kept, NULL);
    }
    for (size_t live = stats_of(0).live; live <= 7 * GIB; live += GIB) take(GIB - 32 * MIB, NULL);
    return failure_of(2 * GIB);
}

TEST(a_leak_from_step_to_step) {
    assert_contains(failure_after_steps(400, 1, 10 * MIB), "looks like a leak");
}
TEST(a_leak_from_fold_to_fold) {
    assert_contains(failure_after_steps(400, 100, GIB), "looks like a leak");
}
TEST(no_leak_in_steady_steps) { assert_contains(failure_after_steps(400, 1, 0), "too large"); }
TEST(no_leak_in_one_later_jump) {
    assert_contains(failure_after_steps(400, 250, 3 * GIB), "too large");
}

TEST(no_leak_in_a_first_forward_pass) {
    set("SIMGPU_SIZE", "8GiB");
    for (int layer = 0; layer < 60; layer++) {
        give(take(256 * MIB, NULL));
        take(128 * MIB, NULL);
    }
    assert_contains(failure_of(GIB), "too large");
}

TEST(memory_that_survivors_strand) {
    void *blocks[1024];
    set("SIMGPU_SIZE", "1GiB");
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = take(MIB, NULL);
    for (size_t i = 0; i < COUNT(blocks); i += 2) give(blocks[i]);
    assert_contains(failure_of(256 * MIB), "Verdict: 512.00 MiB is free but stranded beside");
}

TEST(automatic_overflow_is_not_advised_once_it_has_failed) {
    set("SIMGPU_SIZE", "8GiB");
    set("SNUG_OVERFLOW", "Auto");
    set("SNUG_LIMIT", "2M");
    take(8 * MIB, NULL);
    const char *report = failure_of(1024 * 1024 * GIB);
    assert_contains(report, "Another 8.00 MiB is live in host memory");
    assert_contains(report, "the host cannot spare it");
    assert_null(strstr(report, "--overflow"));
}

TEST(overflow_can_begin_grow_and_end_while_blocks_are_live) {
    set("SIMGPU_SIZE", "8GiB");
    set("SNUG_LIMIT", "64M");
    void *early = take(64 * MIB, NULL);
    failure_of(32 * MIB);
    set("SNUG_OVERFLOW", "32M");
    OK(snug_reread_options(false, true));
    take(32 * MIB, NULL);
    assert_contains(failure_of(32 * MIB), "SNUG_OVERFLOW is 32.00 MiB");
    set("SNUG_OVERFLOW", "64M");
    OK(snug_reread_options(false, true));
    give(take(32 * MIB, NULL));
    set("SNUG_OVERFLOW", "0");
    OK(snug_reread_options(false, true));
    failure_of(32 * MIB);
    give(early);
    set("SNUG_LIMIT", "lots");
    FAILS(snug_reread_options(true, false), SNUG_ERROR_INVALID_OPTION, "SNUG_LIMIT");
    assert_int_equal(stats_of(0).limit, 64 * MIB);
    OK(snug_check(0));
}

TEST(a_framework_that_retries_does_not_flood_the_log) {
    char *log = NULL;
    size_t size;
    void *ptr;
    FILE *terminal = stderr;
    use_fast_clock();
    stderr = open_memstream(&log, &size);
    for (int i = 0; i < 100; i++)
        snug_account_alloc(i ? SNUG_ACCOUNT_JAX : SNUG_ACCOUNT_PYTORCH, &ptr,
                           (100 + (size_t)i) * GIB, 0, NULL);
    libc.sleep_ns(60000000);
    snug_account_alloc(SNUG_ACCOUNT_JAX, &ptr, 500 * GIB, 0, NULL);
    fclose(stderr);
    stderr = terminal;
    const char *first = strstr(log, "allocate 101.00 GiB");
    assert_ptr_equal(strstr(log, "allocate "), first);
    assert_ptr_equal(strstr(first + 1, "allocate "), strstr(log, "allocate 500.00 GiB"));
    assert_contains(log, "500.00 GiB");
    free(log);
}

RUN_TESTS(CASE(too_large_with_the_largest_blocks_and_their_age), CASE(your_cap),
          CASE(not_the_cap_if_the_card_is_too_small_as_well), CASE(another_process),
          CASE(not_another_process_for_what_a_context_takes), CASE(one_outsized_request),
          CASE(a_leak_from_step_to_step), CASE(a_leak_from_fold_to_fold),
          CASE(no_leak_in_steady_steps), CASE(no_leak_in_one_later_jump),
          CASE(no_leak_in_a_first_forward_pass), CASE(memory_that_survivors_strand),
          CASE(automatic_overflow_is_not_advised_once_it_has_failed),
          CASE(overflow_can_begin_grow_and_end_while_blocks_are_live),
          CASE(a_framework_that_retries_does_not_flood_the_log))
