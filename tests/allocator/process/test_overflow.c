/* Overflow to the host. */
#include "support.h"

#include "platform/host_memory.h"
#include "process/caretaker.h"
#include "snug_framework.h"

#include <stdio.h>

static char root[] = "/tmp/snug-host-XXXXXX";

static void remove_host(void) {
    char command[64];
    snprintf(command, sizeof command, "rm -r %s", root);
    OK(system(command));
}

static void write_host_file(const char *path, const char *text) {
    char command[512];
    if (!*host_memory_root) {
        assert_non_null(host_memory_root = mkdtemp(root));
        atexit(remove_host);
    }
    snprintf(command, sizeof command, "f=%s/%s; mkdir -p ${f%%/*}; printf '%s' > $f", root, path,
             text);
    OK(system(command));
}

static void on_a_large_host(const char *device, const char *overflow) {
    write_host_file("proc/meminfo", "MemTotal: 1 kB\\nMemAvailable:   67108864 kB\\n");
    set("SIMGPU_SIZE", device);
    set("SNUG_OVERFLOW", overflow);
}

static bool is_on_host(const void *ptr) {
    snug_range block;
    OK(snug_describe(ptr, &block));
    return block.on_host;
}

TEST(a_job_of_twice_the_card_finishes) {
    void *ptr;
    on_a_large_host("11GiB", "12G");
    for (int i = 0; i < 108; i++) assert_int_equal(is_on_host(take(GIB / 5, NULL)), i >= 52);
    assert_in_range(ledger_of(0).peak_bytes, 10 * GIB, 11 * GIB - 512 * MIB);
    assert_in_range(ledger_of(SIMGPU_HOST).peak_bytes, stats_of(0).host_live, 12 * GIB);
    FAILS(snug_alloc(&ptr, 2 * GIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY,
          "SNUG_OVERFLOW is 12.00 GiB");
}

TEST(it_is_off_by_default_and_refused_where_it_cannot_work) {
    void *ptr;
    set("SIMGPU_DEVICES", "2");
    set("SIMGPU_HOST_BACKING", "0");
    set("SNUG_OVERFLOW", "1:8G");
    FAILS(snug_alloc(&ptr, 81 * GIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY, "outsized");
    FAILS(snug_alloc(&ptr, 1, 1, NULL), SNUG_ERROR_INVALID_OPTION,
          "cannot be backed by host memory");
}

TEST(a_job_that_fits_runs_where_the_host_refuses_its_memory) {
    void *ptr;
    on_a_large_host("2GiB", "4G");
    set("SIMGPU_HOST_BACKING", "lies");
    take(2 * GIB, NULL);
    FAILS(snug_alloc(&ptr, GIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY, "Tried to allocate 1.00 GiB");
}

TEST(an_integrated_gpu_gets_the_page_cache_and_no_advice_to_overflow) {
    void *ptr;
    on_a_large_host("64GiB", "");
    set("SIMGPU_INTEGRATED", "1");
    set("SIMGPU_PAGE_CACHE", "40GiB");
    take(58 * GIB, NULL);
    FAILS(snug_alloc(&ptr, 8 * GIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY, "uses the host's memory");
    assert_null(strstr(snug_last_error(), "--overflow"));
}

TEST(the_device_comes_first_and_the_host_gets_its_memory_back) {
    on_a_large_host("80GiB", "4G");
    set("SNUG_LIMIT", "1G");
    use_fast_clock();
    void *first = take(GIB, NULL), *spilled = take(GIB, NULL);
    give(spilled);
    give(first);
    assert_false(is_on_host(take(GIB, NULL)));
    after_seconds(5);
    assert_in_range(ledger_of(SIMGPU_HOST).bytes, GIB, GIB + 20 * MIB);
    after_seconds(6);
    OK(cuCtxSynchronize());
    caretaker_round();
    assert_int_equal(ledger_of(SIMGPU_HOST).bytes, 0);
}

TEST(short_lived_blocks_learn_to_stay_on_the_device) {
    void *activations[24];
    int brief_on_host[6] = {0};
    on_a_large_host("80GiB", "4G");
    set("SNUG_LIMIT", "1G");
    for (size_t step = 0; step < COUNT(brief_on_host); step++) {
        for (size_t layer = 0; layer < COUNT(activations); layer++)
            activations[layer] = take(64 * MIB, NULL);
        for (int i = 0; i < 30; i++) {
            void *temporary = take(128 * MIB, NULL);
            brief_on_host[step] += is_on_host(temporary);
            give(temporary);
        }
        for (size_t layer = 0; layer < COUNT(activations); layer++) give(activations[layer]);
    }
    assert_int_equal(brief_on_host[0], 30);
    assert_int_equal(brief_on_host[5], 0);
}

TEST(it_stays_within_what_a_cgroup_can_spare) {
    void *ptr;
    on_a_large_host("80GiB", "1T");
    set("SNUG_LIMIT", "2M");
    write_host_file("proc/self/cgroup", "0::/job/step\\n");
    write_host_file("sys/fs/cgroup/job/step/memory.max", "max\\n");
    write_host_file("sys/fs/cgroup/job/memory.max", "34359738368\\n");
    write_host_file("sys/fs/cgroup/job/memory.current", "17179869184\\n");
    write_host_file("sys/fs/cgroup/job/memory.stat", "file 1\\ninactive_file 8589934592\\n");
    assert_int_equal(host_memory_available(0), 24 * GIB);
    assert_int_equal(snug_alloc(&ptr, 23 * GIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY);
    write_host_file("sys/fs/cgroup/job/memory.high", "30064771072\\n");
    assert_int_equal(host_memory_available(0), 20 * GIB);
    take(7 * GIB, NULL);

    write_host_file("proc/self/cgroup", "4:memory:/elsewhere\\n");
    write_host_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "8589934592\\n");
    assert_int_equal(snug_alloc(&ptr, GIB, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY);
}

RUN_TESTS(CASE(a_job_of_twice_the_card_finishes),
          CASE(it_is_off_by_default_and_refused_where_it_cannot_work),
          CASE(a_job_that_fits_runs_where_the_host_refuses_its_memory),
          CASE(an_integrated_gpu_gets_the_page_cache_and_no_advice_to_overflow),
          CASE(the_device_comes_first_and_the_host_gets_its_memory_back),
          CASE(short_lived_blocks_learn_to_stay_on_the_device),
          CASE(it_stays_within_what_a_cgroup_can_spare))
