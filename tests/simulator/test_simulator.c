/* The simulator's own rules, as bench/probe found them on a real card. */
#include "support.h"

#include <sys/resource.h>

static const CUmemAllocationProp memory = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                           .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
static const CUmemAccessDesc access = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                       .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

static CUdeviceptr mapped(CUmemGenericAllocationHandle handle, size_t size) {
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, 2 * size, 0, 0, 0));
    OK(cuMemMap(address, size, 0, handle, 0));
    OK(cuMemSetAccess(address, size, &access, 1));
    return address;
}

TEST(handles_map_and_unmap_only_whole) {
    CUmemGenericAllocationHandle handle;
    use_device(0);
    assert_int_equal(cuMemCreate(&handle, MIB, &memory, 0), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemCreate(&handle, 8 * MIB, &memory, 0));
    CUdeviceptr address = mapped(handle, 8 * MIB);
    assert_int_equal(cuMemMap(address + 8 * MIB, 2 * MIB, 0, handle, 0), CUDA_ERROR_NOT_SUPPORTED);
    assert_int_equal(cuMemMap(address + 8 * MIB, 2 * MIB, 2 * MIB, handle, 0),
                     CUDA_ERROR_NOT_SUPPORTED);
    assert_int_equal(cuMemMap(address, 8 * MIB, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemSetAccess(address, 2 * MIB, &access, 1), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemUnmap(address, 2 * MIB), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemAddressFree(address, 16 * MIB), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemRelease(handle));
    assert_int_equal(ledger_of(0).bytes, 8 * MIB);
    OK(cuMemUnmap(address, 8 * MIB));
    assert_int_equal(ledger_of(0).bytes, 0);
    assert_int_equal(ledger_of(0).driver_ns, 8080 + 1000 + 22264 + 15096 + 12080);
}

TEST(aliases_share_real_bytes) {
    CUmemGenericAllocationHandle handle;
    char text[6] = "";
    set("SIMGPU_BYTES", "1");
    use_device(0);
    OK(cuMemCreate(&handle, 2 * MIB, &memory, 0));
    CUdeviceptr first = mapped(handle, 2 * MIB), second = mapped(handle, 2 * MIB);
    OK(cuMemcpyAsync(first + 9, (CUdeviceptr) "bytes", sizeof text, NULL));
    OK(cuCtxSynchronize());
    OK(cuMemcpyAsync((CUdeviceptr)text, second + 9, sizeof text, NULL));
    assert_string_equal(text, "bytes");
}

TEST(the_verify_kernel_counts_wrong_words) {
    CUmodule module;
    CUfunction fill, verify;
    uint64_t words = 1024, stride = 128, wrong = 0;
    uint32_t seed = 5;
    set("SIMGPU_BYTES", "1");
    void *block = take(4096, NULL), *counter = take(8, NULL);
    void *arguments[] = {&block, &words, &stride, &seed, &counter};
    OK(cuModuleLoad(&module, ""));
    OK(cuModuleGetFunction(&fill, module, "fill"));
    OK(cuModuleGetFunction(&verify, module, "verify"));
    OK(cuMemsetD8Async((CUdeviceptr)counter, 0, 8, NULL));
    OK(cuLaunchKernel(fill, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    work_on(block, 1024, NULL);
    OK(cuLaunchKernel(verify, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    OK(cuMemcpyAsync((CUdeviceptr)&wrong, (CUdeviceptr)counter, 8, NULL));
    assert_int_equal(wrong, 2);
}

TEST(work_lags_behind_the_host) {
    CUevent event;
    set("SIMGPU_LAG", "5");
    void *block = take(MIB, NULL);
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, NULL));
    for (int i = 0; i < 5; i++) {
        assert_int_equal(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        work_on(block, MIB, NULL);
    }
    OK(cuEventQuery(event));
    assert_int_equal(ledger_of(0).stalls, 0);
    OK(cuCtxSynchronize());
    assert_int_equal(ledger_of(0).stalls, 1);
    OK(cuEventDestroy(event));
}

/* How many submissions to a stream are made before its first is seen to have finished. */
static int observed_lag(void *block, CUstream stream) {
    CUevent event;
    int lag = 0;
    OK(cuEventCreate(&event, 0));
    work_on(block, 1, stream);
    OK(cuEventRecord(event, stream));
    for (; cuEventQuery(event) == CUDA_ERROR_NOT_READY; lag++) work_on(block, 1, stream);
    OK(cuEventDestroy(event));
    OK(cuCtxSynchronize());
    return lag;
}

/* Its status is a digest of the lags, or 0 unless some were short and some long. */
static int digest_of_lags(void *seed) {
    CUdeviceptr block;
    int shortest = 200, longest = 0, digest = 0;
    set("SIMGPU_LAG_SEED", seed);
    use_device(0);
    OK(cuMemAlloc(&block, 1));
    for (int i = 0; i < 40; i++) {
        int lag = observed_lag((void *)block, new_stream());
        if (lag < shortest) shortest = lag;
        if (lag > longest) longest = lag;
        digest = (digest * 31 + lag) % 251;
    }
    return shortest < 10 && longest > 100 && longest <= 200 ? 1 + digest : 0;
}

TEST(a_seed_gives_each_stream_its_own_repeatable_lag) {
    int first = in_child(digest_of_lags, "1"), second = in_child(digest_of_lags, "2");
    assert_true(first > 0 && second > 0 && first != second);
    assert_int_equal(in_child(digest_of_lags, "1"), first);
}

TEST(real_values_appear_at_once_but_their_work_stays_unfinished) {
    CUdeviceptr block;
    char byte = 0;
    simgpu_use_real_values();
    simgpu_count_violations();
    CUstream writer = new_stream(), other = new_stream();
    OK(cuMemAlloc(&block, 2));
    work_on((void *)block, 1, writer);
    OK(simgpu_read(&byte, block, 1));
    assert_int_equal(byte, 1);
    assert_int_equal(cuStreamQuery(writer), CUDA_ERROR_NOT_READY);
    OK(simgpu_launch(other, &(simgpu_range){block + 1, 1, .writes = true}, 1, NULL));
    assert_int_equal(simgpu_violations(SIMGPU_UNFENCED_STREAM), 0);
    OK(simgpu_launch(other, &(simgpu_range){block, 2, .writes = false}, 1, NULL));
    assert_int_equal(simgpu_violations(SIMGPU_UNFENCED_STREAM), 1);
}

TEST(a_large_device_costs_no_host_memory) {
    struct rusage before, after;
    OK(getrusage(RUSAGE_SELF, &before));
    take(79 * GIB, NULL);
    OK(cuCtxSynchronize());
    OK(getrusage(RUSAGE_SELF, &after));
    assert_in_range(after.ru_maxrss - before.ru_maxrss, 0, 64 * KIB);
}

RUN_TESTS(CASE(handles_map_and_unmap_only_whole), CASE(aliases_share_real_bytes),
          CASE(the_verify_kernel_counts_wrong_words), CASE(work_lags_behind_the_host),
          CASE(a_seed_gives_each_stream_its_own_repeatable_lag),
          CASE(real_values_appear_at_once_but_their_work_stays_unfinished),
          CASE(a_large_device_costs_no_host_memory))
