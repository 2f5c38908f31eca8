/* Sites, steps and growth, with a locator that stands in for Python. */
#include "support.h"

#include "insight/ledger.h"

#include <stdio.h>

static snug_origin here;
static bool records, in_backward;
static snug_origin locate(void) { return here; }

/* A block from that line of job.py. With a module, the line calls a model. */
static void *take_at(int line, snug_role role, int module, size_t size) {
    char stack[64], detail[32];
    snprintf(stack, sizeof stack, "job.py:%d in train\nmain.py:1 in <module>", line);
    snprintf(detail, sizeof detail, module ? "layers.%d" : "%.0d", module);
    bool marks_steps = !in_backward && role != SNUG_ROLE_PARAMETERS && role != SNUG_ROLE_OPTIMISER;
    here = (snug_origin){.site = snug_site(role, stack, detail),
                         .is_recorded = records,
                         .in_backward = in_backward,
                         .part = (uint32_t)module,
                         .place = marks_steps ? (uint64_t)(line * 1000 + module) : 0,
                         .model_call = module ? (uint64_t)line : 0};
    snug_set_locator(locate);
    void *ptr;
    return snug_alloc(&ptr, size, 0, NULL) == SNUG_OK ? ptr : NULL;
}

static void *plain_at(int line, size_t size) { return take_at(line, SNUG_ROLE_OTHER, 0, size); }

static void work(size_t size) { OK(snug_free(plain_at(10, size))); }

static const char *verdict(void) { return strstr(snug_last_error(), "Verdict: "); }

static const char *verdict_after_filling(void) {
    for (int module = 1; take_at(30, SNUG_ROLE_ACTIVATIONS, module, 200 * MIB); module++)
        (void)snug_free(take_at(30, SNUG_ROLE_ACTIVATIONS, module + 500, MIB));
    return verdict();
}

TEST(a_leak_that_starts_late_and_is_slow_is_named_and_announced_once) {
    char *log = NULL;
    size_t size;
    FILE *terminal = stderr;
    set("SIMGPU_SIZE", "8GiB");
    take_at(1, SNUG_ROLE_PARAMETERS, 0, 6 * GIB);
    for (int step = 0; step < 20000; step++) work(GIB);
    stderr = open_memstream(&log, &size);
    for (void *block; (block = plain_at(10, GIB)) && plain_at(20, 2 * MIB);) OK(snug_free(block));
    fclose(stderr);
    stderr = terminal;
    assert_contains(verdict(), "looks like a leak");
    assert_contains(verdict(), "at job.py:20 in train, from main.py:1");
    assert_contains(log, "by 2.00 MiB a step, and at that pace will fill it in about 193 more");
    assert_contains(log, "job.py:20");
    assert_ptr_equal(strchr(log, '\n'), log + size - 1);
    free(log);
}

TEST(small_blocks_are_sampled_without_bias) {
    set("SIMGPU_SIZE", "8GiB");
    for (int step = 0; step < 40000; step++) work(48 * KIB), plain_at(20, 16 * KIB);
    const growth *growth = &ledger_of_gpu(0)->growth;
    assert_in_range(growth->live, 560 * MIB, 690 * MIB); /* of 625 */
    assert_in_range(growth->steps, 34000, 46000);
}

TEST(a_pile_that_has_stopped_growing_is_no_leak) {
    set("SIMGPU_SIZE", "8GiB");
    for (int step = 0; step < 200; step++) {
        work(GIB);
        if (step < 100) plain_at(20, 40 * MIB);
    }
    assert_null(plain_at(30, 4 * GIB + 200 * MIB));
    assert_null(strstr(verdict(), "leak"));
}

TEST(a_little_growth_does_not_explain_a_deep_step) {
    set("SIMGPU_SIZE", "8GiB");
    for (int step = 0; step < 100; step++) work(256 * MIB), plain_at(20, 4 * MIB);
    assert_contains(verdict_after_filling(), "too large");
    assert_contains(snug_last_error(),
                    "Asked for by job.py:30 in train, from main.py:1 (activations in layers.");
}

TEST(optimiser_state_that_arrives_late_is_no_leak) {
    set("SIMGPU_SIZE", "8GiB");
    for (int step = 0; step < 50; step++) {
        work(GIB);
        if (step == 1 || step == 40) take_at(5, SNUG_ROLE_OPTIMISER, 0, 3 * GIB);
    }
    assert_contains(verdict_after_filling(), "too large");
}

static void make_weights(int count, size_t size) {
    while (count--) work(size), plain_at(1, size);
}

TEST(a_recorded_loop_goes_over_layers_for_as_long_as_there_are_weights) {
    set("SIMGPU_SIZE", "8GiB");
    make_weights(60, 64 * MIB);
    /* An operator is recorded once, however many temporaries it has. */
    while (records = true, plain_at(20, 128 * MIB))
        for (int count = 0; count < 6; count++, records = false) OK(snug_free(plain_at(21, MIB)));
    assert_contains(verdict(), "too large");
    assert_contains(verdict(), "were taken for layers");
}

TEST(a_recorded_loop_that_outlasts_the_weights_is_a_leak) {
    set("SIMGPU_SIZE", "8GiB");
    make_weights(8, 64 * MIB);
    records = true;
    while (plain_at(20, 128 * MIB)) continue;
    assert_contains(verdict(), "looks like a leak");
    assert_contains(verdict(), "at job.py:20 in train, from main.py:1.");
}

TEST(a_step_is_counted_once_however_many_layers_it_goes_through_and_updates) {
    set("SIMGPU_SIZE", "8GiB");
    for (int layer = 0; layer < 30; layer++) plain_at(1, MIB);
    for (int step = 0; step < 10; step++)
        for (int phase = 0; phase < 3; phase++) {
            records = phase == 0, in_backward = phase == 1;
            for (int layer = 0; layer < 30; layer++) OK(snug_free(plain_at(20 + phase, MIB)));
        }
    assert_int_equal(ledger_of_gpu(0)->growth.steps, 9);
}

TEST(a_cache_gets_both_readings) {
    set("SIMGPU_SIZE", "8GiB");
    do work(4 * MIB);
    while (take_at(20, SNUG_ROLE_CACHE, 0, 250 * MIB));
    assert_contains(verdict(), "if it is meant to grow, the job is too large");
    assert_contains(verdict(), "it is a leak");
}

TEST(sites_are_bounded_and_details_go_first) {
    char text[32];
    for (int i = 0; i < MOST_SITES; i++) {
        snprintf(text, sizeof text, "layers.%d", i);
        assert_string_equal(sites_at(snug_site(0, "a.py:1 in f", text))->stack, "a.py:1 in f");
    }
    for (int i = 2; i < 2 * MOST_LINES; i++) {
        snprintf(text, sizeof text, "a.py:%d in f", i);
        assert_int_equal(!snug_site(0, text, "detail"), i >= MOST_LINES);
    }
}

RUN_TESTS(CASE(a_leak_that_starts_late_and_is_slow_is_named_and_announced_once),
          CASE(small_blocks_are_sampled_without_bias),
          CASE(a_pile_that_has_stopped_growing_is_no_leak),
          CASE(a_little_growth_does_not_explain_a_deep_step),
          CASE(optimiser_state_that_arrives_late_is_no_leak),
          CASE(a_recorded_loop_goes_over_layers_for_as_long_as_there_are_weights),
          CASE(a_recorded_loop_that_outlasts_the_weights_is_a_leak),
          CASE(a_step_is_counted_once_however_many_layers_it_goes_through_and_updates),
          CASE(a_cache_gets_both_readings), CASE(sites_are_bounded_and_details_go_first))
