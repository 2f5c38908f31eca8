/* The driver shim, called as XLA and the CUDA runtime call the driver. Usage: test_shim SHIM */
#include "base/common.h"
#include "shim.h"
#include "simgpu.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static void *front;
static CUcontext contexts[3];
static CUmemoryPool pools[3];
static CUstream streams[3], second_logical;

#define QUOTE(name) #name
#define FIND(library, name) ((__typeof__(name) *)dlsym(library, QUOTE(name)))
#define CALL(name, ...) FIND(front, name)(__VA_ARGS__)
#define OK(name, ...) assert_int_equal(CALL(name, __VA_ARGS__), CUDA_SUCCESS)

static snug_stats stats(int device) {
    snug_stats found;
    assert_int_equal(snug_check(device), SNUG_OK);
    assert_int_equal(snug_get_stats(device, &found, sizeof found), SNUG_OK);
    return found;
}

static simgpu_ledger ledger(int device) {
    simgpu_ledger found;
    CALL(simgpu_read_ledger, device, &found);
    return found;
}

static CUdeviceptr take(size_t size, CUmemoryPool pool, CUstream stream) {
    CUdeviceptr address = 1;
    OK(cuMemAllocFromPoolAsync, &address, size, pool, stream);
    return address;
}

static CUstream new_stream(void) {
    CUstream stream;
    OK(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static CUstream create_allocator(int device, cuuint64_t threshold) {
    OK(cuCtxSetCurrent, contexts[device]);
    OK(cuDeviceGetDefaultMemPool, &pools[device], device);
    OK(cuMemPoolSetAttribute, pools[device], CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    return new_stream();
}

/* TensorFlow has two logical devices on GPU 0, one on GPU 1, and does not use GPU 2. */
static int create_devices(void **state) {
    (void)state;
    OK(cuInit, 0);
    for (int device = 0; device < 3; device++)
        OK(cuDevicePrimaryCtxRetain, &contexts[device], device);
    CALL(snug_shim_begin, SNUG_ACCOUNT_TENSORFLOW);
    streams[0] = create_allocator(0, 100 * MIB);
    second_logical = create_allocator(0, 200 * MIB);
    streams[1] = create_allocator(1, 300 * MIB);
    FIND(front, snug_shim_end)();
    streams[2] = create_allocator(2, 400 * MIB);
    OK(cuCtxSetCurrent, contexts[0]);
    return 0;
}

static int check_all_freed(void **state) {
    (void)state;
    OK(cuCtxSetCurrent, contexts[0]);
    return stats(0).requested || stats(1).requested;
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(other_calls_are_the_drivers_own) {
    void *driver = FIND(front, snug_shim_driver)(), *function;
    assert_true(FIND(front, snug_shim_is_in_front)());
    assert_ptr_equal(FIND(front, cuLaunchKernel), FIND(driver, cuLaunchKernel));
    OK(cuGetProcAddress, "cuLaunchKernel", &function, 13000, 0, NULL);
    assert_ptr_equal(function, FIND(driver, cuLaunchKernel));
    assert_null(dlsym(driver, "cuStreamBeginCapture_ptsz"));
    assert_null(dlsym(front, "cuStreamBeginCapture_ptsz"));
}

TEST(lookup_agrees_with_dlsym) {
    static const struct {
        const char *call, *symbol;
        bool per_thread;
    } cases[] = {{"cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync", false},
                 {"cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz", true},
                 {"cuMemFreeAsync", "cuMemFreeAsync", false},
                 {"cuMemFreeAsync", "cuMemFreeAsync_ptsz", true},
                 {"cuMemFree", "cuMemFree_v2", true},
                 {"cuStreamDestroy", "cuStreamDestroy_v2", false},
                 {"cuStreamBeginCapture", "cuStreamBeginCapture_v2", false},
                 {"cuGetProcAddress", "cuGetProcAddress_v2", false}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        void *function;
        OK(cuGetProcAddress, cases[i].call, &function, 13000,
           cases[i].per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0, NULL);
        assert_ptr_equal(function, dlsym(front, cases[i].symbol));
        assert_ptr_not_equal(function, dlsym(FIND(front, snug_shim_driver)(), cases[i].symbol));
    }
}

TEST(a_block_can_be_freed_by_any_route) {
    __typeof__(cuMemFreeAsync) *per_thread = dlsym(front, "cuMemFreeAsync_ptsz");
    CUdeviceptr blocks[5];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = take(MIB, pools[0], streams[0]);
    assert_int_equal(stats(0).requested, 5 * MIB);
    OK(cuMemFree, blocks[0]);
    assert_int_equal(per_thread(blocks[1], NULL), CUDA_SUCCESS);
    OK(cuMemFreeAsync, blocks[2], NULL);
    OK(cuMemFreeAsync, blocks[3], streams[1]);
    OK(cuCtxSetCurrent, NULL);
    OK(cuMemFreeAsync, blocks[4], streams[0]);
    assert_int_equal(CALL(cuMemFreeAsync, blocks[4], streams[0]), CUDA_ERROR_INVALID_VALUE);
    OK(cuCtxSetCurrent, contexts[0]);
    OK(cuMemPoolTrimTo, pools[0], 0);
    assert_int_equal(ledger(0).bytes, 0);
}

TEST(a_warm_block_makes_no_driver_call) {
    OK(cuMemFreeAsync, take(MIB, pools[0], streams[0]), streams[0]);
    uint64_t calls = ledger(0).calls;
    for (int i = 0; i < 3; i++) OK(cuMemFreeAsync, take(MIB, pools[0], streams[0]), streams[0]);
    assert_int_equal(ledger(0).calls, calls);
    assert_int_equal(take(0, pools[0], streams[0]), 0);
    OK(cuMemFreeAsync, 0, streams[0]);
}

TEST(others_pools_and_pointers_go_to_the_driver) {
    CUmemoryPool created;
    CUdeviceptr plain;
    OK(cuMemPoolCreate, &created, &(CUmemPoolProps){.location.type = CU_MEM_LOCATION_TYPE_DEVICE});
    uint64_t allocations = stats(0).allocations, before = ledger(0).bytes;
    CUdeviceptr theirs = take(8 * MIB, created, streams[0]);
    OK(cuMemAlloc, &plain, 2 * MIB);
    assert_int_equal(ledger(0).bytes, before + 10 * MIB);
    OK(cuMemFreeAsync, theirs, streams[0]);
    OK(cuMemFree, plain);
    OK(cuMemPoolTrimTo, created, 0);
    OK(cuMemPoolDestroy, created);
    assert_int_equal(ledger(0).bytes, before);
    OK(cuMemFreeAsync, take(MIB, pools[2], streams[2]), streams[2]);
    assert_int_equal(stats(0).allocations + stats(2).allocations, allocations);
}

TEST(a_capture_goes_to_the_driver) {
    CUgraph graph;
    CUdeviceptr earlier = take(MIB, pools[0], streams[0]);
    OK(cuStreamBeginCapture, streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUdeviceptr captured = take(MIB, pools[0], streams[0]);
    assert_int_equal(stats(0).requested, MIB);
    OK(cuMemFreeAsync, captured, streams[0]);
    assert_int_equal(CALL(cuMemFreeAsync, earlier, streams[0]), CUDA_ERROR_INVALID_VALUE);
    CUdeviceptr beside = take(64 * MIB, pools[0], second_logical);
    assert_int_equal(stats(0).requested, 65 * MIB);
    OK(cuStreamEndCapture, streams[0], &graph);
    OK(cuGraphDestroy, graph);
    OK(cuMemFreeAsync, earlier, streams[0]);
    OK(cuMemFreeAsync, beside, second_logical);
}

TEST(logical_devices_have_accounts_of_their_own) {
    const snug_framework_allocator *allocator = CALL(snug_shim_allocator, 1);
    CUdeviceptr refused;
    assert_null(CALL(snug_shim_allocator, 3));
    assert_int_equal(allocator->threshold, 200 * MIB);
    assert_int_equal(CALL(snug_shim_allocator, 2)->account, SNUG_ACCOUNT_TENSORFLOW);
    assert_int_equal(snug_account_set_limit(allocator->account, 0, 200 * MIB), SNUG_OK);
    assert_int_equal(CALL(cuMemAllocFromPoolAsync, &refused, 201 * MIB, pools[0], second_logical),
                     CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFreeAsync, take(201 * MIB, pools[0], streams[0]), streams[0]);
}

TEST(the_pool_reports_snugs_figures) {
    cuuint64_t before, used, reserved;
    OK(cuMemPoolGetAttribute, pools[1], CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &before);
    CUdeviceptr block = take(3 * MIB, pools[1], streams[1]);
    OK(cuMemPoolGetAttribute, pools[1], CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    OK(cuMemPoolGetAttribute, pools[1], CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    assert_int_equal(used - before, 3 * MIB);
    assert_int_equal(reserved, ledger(1).bytes);
    OK(cuMemFreeAsync, block, streams[1]);
}

TEST(a_peer_reaches_the_pools_blocks) {
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr block = take(MIB, pools[0], streams[0]);
    assert_int_not_equal(CALL(cuMemsetD8Async, block, 1, MIB, streams[1]), CUDA_SUCCESS);
    /* XLA makes both calls. The first covers only a GPU without virtual memory. */
    OK(cuCtxSetCurrent, contexts[1]);
    OK(cuCtxEnablePeerAccess, contexts[0], 0);
    OK(cuMemPoolSetAccess, pools[0], &access, 1);
    OK(cuMemsetD8Async, block, 1, MIB, streams[1]);
    /* The simulator aborts if the next use is not ordered after the peer's. */
    OK(cuMemFreeAsync, block, streams[1]);
    block = take(MIB, pools[0], streams[0]);
    OK(cuMemsetD8Async, block, 2, MIB, streams[0]);
    OK(cuMemFreeAsync, block, streams[0]);
}

/* The simulator aborts if a destroyed stream is used. */
TEST(destroyed_streams_leave_their_memory_usable) {
    CUstream each[] = {second_logical, new_stream()};
    for (size_t i = 0; i < COUNT(each); i++) {
        CUdeviceptr block = take(150 * MIB, pools[0], each[i]);
        OK(cuMemsetD8Async, block, 1, 150 * MIB, each[i]);
        OK(cuMemFreeAsync, block, each[i]);
        OK(cuStreamDestroy, each[i]);
    }
    OK(cuMemFreeAsync, take(1000 * MIB, pools[0], streams[0]), streams[0]);
}

static void *ask_for_allocators(void *finished) {
    __typeof__(snug_shim_allocator) *allocator = FIND(front, snug_shim_allocator);
    while (!*(atomic_bool *)finished) allocator(0);
    return NULL;
}

TEST(a_forked_child_never_waits_for_its_parents_lock) {
    __typeof__(cuStreamDestroy) *destroy = FIND(front, cuStreamDestroy);
    CUstream stream = new_stream();
    atomic_bool finished = false;
    pthread_t thread;
    int status = 0;
    assert_int_equal(pthread_create(&thread, NULL, ask_for_allocators, &finished), 0);
    for (int i = 0; i < 100 && !status; i++) {
        pid_t child = fork();
        if (!child) {
            alarm(60);
            _exit(destroy(stream) != CUDA_ERROR_NOT_INITIALIZED);
        }
        if (waitpid(child, &status, 0) != child) status = -1;
    }
    finished = true;
    pthread_join(thread, NULL);
    assert_int_equal(status, 0);
    OK(cuStreamDestroy, stream);
}

int main(int count, char **arguments) {
#define CASE(name) cmocka_unit_test_teardown(name, check_all_freed)
    const struct CMUnitTest tests[] = {CASE(other_calls_are_the_drivers_own),
                                       CASE(lookup_agrees_with_dlsym),
                                       CASE(a_block_can_be_freed_by_any_route),
                                       CASE(others_pools_and_pointers_go_to_the_driver),
                                       CASE(a_capture_goes_to_the_driver),
                                       CASE(a_warm_block_makes_no_driver_call),
                                       CASE(logical_devices_have_accounts_of_their_own),
                                       CASE(the_pool_reports_snugs_figures),
                                       CASE(a_peer_reaches_the_pools_blocks),
                                       CASE(destroyed_streams_leave_their_memory_usable),
                                       CASE(a_forked_child_never_waits_for_its_parents_lock)};
    if (count != 2 || !dlopen(arguments[1], RTLD_NOW)) return 2;
    front = dlopen("libcuda.so.1", RTLD_NOW);
    return cmocka_run_group_tests(tests, create_devices, NULL);
}
