/* Missing and old drivers, fork and exit. */
#include "support.h"

#include "process/devices.h"

#include <unistd.h>

static void *inherited;

TEST(a_driver_without_a_gpu) {
    void *ptr;
    set("SIMGPU_DEVICES", "0");
    FAILS(snug_alloc(&ptr, 1, 0, NULL), SNUG_ERROR_NO_DRIVER, "CUDA_ERROR_NO_DEVICE");
}

TEST(an_old_driver_is_named) {
    void *ptr;
    set("SIMGPU_DRIVER_VERSION", "11020");
    FAILS(snug_alloc(&ptr, 1, 0, NULL), SNUG_ERROR_NO_DRIVER,
          "CUDA 11.2; upgrade to one for CUDA 11.4");
}

static int use_in_child(void *unused) {
    (void)unused;
    void *ptr;
    return snug_alloc(&ptr, 1, 0, NULL) != SNUG_ERROR_FORKED ||
           snug_trim(0, 0) != SNUG_ERROR_FORKED || snug_free(inherited) != SNUG_OK;
}

static int use_in_child_and_leave(void *unused) { _exit(use_in_child(unused)); }

TEST(a_forked_child_never_waits_for_its_parents_lock) {
    inherited = take(MIB, NULL);
    lock_acquire(&devices_started[0]->heap.lock);
    OK(in_child(use_in_child_and_leave, NULL));
    lock_release(&devices_started[0]->heap.lock);
    give(inherited);
}

static int allocate_in_child(void *unused) {
    (void)unused;
    void *ptr;
    return (int)snug_alloc(&ptr, 1, 0, NULL);
}

TEST(a_child_forked_before_first_use_works) { OK(in_child(allocate_in_child, NULL)); }

TEST(calls_after_the_driver_has_shut_down_fail_cleanly) {
    void *warm = take(MIB, NULL), *cold = take(MIB, new_stream());
    OK(snug_free(warm));
    simgpu_fail_call(1, CUDA_ERROR_DEINITIALIZED);
    FAILS(snug_free(cold), SNUG_ERROR_NO_DRIVER, "CUDA_ERROR_DEINITIALIZED");
}

RUN_TESTS(CASE(a_driver_without_a_gpu), CASE(an_old_driver_is_named),
          CASE(a_forked_child_never_waits_for_its_parents_lock),
          CASE(a_child_forked_before_first_use_works),
          CASE(calls_after_the_driver_has_shut_down_fail_cleanly))
