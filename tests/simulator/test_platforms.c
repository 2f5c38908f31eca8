/* What libraries ask about memory, and the platforms on which the driver behaves otherwise. */
#include "support.h"

#include <sys/wait.h>
#include <unistd.h>

enum { HOST_NUMA_VIRTUAL_MEMORY = 141 };

static const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
static const CUmemAllocationProp on_host = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};

static CUdeviceptr mapped(const CUmemAllocationProp *memory, size_t size) {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    use_device(0);
    OK(cuMemCreate(&handle, size, memory, 0));
    OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    OK(cuMemMap(address, size, 0, handle, 0));
    OK(cuMemRelease(handle));
    return address;
}

static CUdeviceptr plain(size_t size) {
    CUdeviceptr address;
    use_device(0);
    OK(cuMemAlloc(&address, size));
    return address;
}

static CUresult grant(CUdeviceptr address, int device) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(address, 2 * MIB, &access, 1);
}

static int attribute(int which) {
    int value;
    use_device(0);
    OK(cuDeviceGetAttribute(&value, (CUdevice_attribute)which, 0));
    return value;
}

static CUmemorytype type_of(CUdeviceptr address) {
    CUmemorytype type;
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
    return type;
}

static uint64_t free_bytes(void) {
    size_t bytes, total;
    use_device(0);
    OK(cuMemGetInfo(&bytes, &total));
    return bytes;
}

static char first_byte(CUdeviceptr address) {
    char byte = -1;
    OK(cuMemcpyDtoH(&byte, address, 1));
    return byte;
}

TEST(host_backed_ranges_are_called_host_memory) {
    assert_int_equal(type_of(mapped(&on_host, 2 * MIB)), CU_MEMORYTYPE_HOST);
    assert_int_equal(type_of(mapped(&on_device, 2 * MIB)), CU_MEMORYTYPE_DEVICE);
    assert_int_equal(type_of(plain(MIB)), CU_MEMORYTYPE_DEVICE);
}

TEST(an_address_leads_to_its_mapping_and_handle) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp memory;
    CUdeviceptr address = mapped(&on_device, 4 * MIB), base;
    size_t size;
    OK(cuMemGetAddressRange(&base, &size, address + 3 * MIB));
    assert_true(base == address && size == 4 * MIB);
    for (int i = 0; i < 2; i++) OK(cuMemRetainAllocationHandle(&handle, (void *)address));
    OK(cuMemGetAllocationPropertiesFromHandle(&memory, handle));
    assert_int_equal(memory.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
    OK(cuMemUnmap(address, size));
    OK(cuMemRelease(handle));
    assert_int_equal(ledger_of(0).bytes, size);
    OK(cuMemRelease(handle));
    assert_int_equal(ledger_of(0).bytes, 0);
}

static int answer_through_ipc(int pipe_end) {
    CUipcMemHandle handle;
    CUdeviceptr address;
    use_device(0);
    return read(pipe_end, &handle, sizeof handle) != sizeof handle ||
           cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) ||
           first_byte(address) != 'q' || cuMemcpyHtoD(address, "a", 1) ||
           cuIpcCloseMemHandle(address);
}

TEST(legacy_ipc_shares_plain_memory_and_refuses_mapped_memory) {
    CUipcMemHandle handle;
    int ends[2], status;
    set("SIMGPU_BYTES", "1");
    OK(pipe(ends));
    pid_t child = fork();
    OK(close(ends[child ? 0 : 1]));
    if (!child) _exit(answer_through_ipc(ends[0]));
    assert_int_equal(cuIpcGetMemHandle(&handle, mapped(&on_device, 2 * MIB)),
                     CUDA_ERROR_INVALID_VALUE);
    CUdeviceptr address = plain(MIB);
    OK(cuMemcpyHtoD(address, "q", 1));
    OK(cuIpcGetMemHandle(&handle, address));
    assert_int_equal(write(ends[1], &handle, sizeof handle), sizeof handle);
    assert_true(waitpid(child, &status, 0) == child && !status);
    assert_int_equal(first_byte(address), 'a');
}

TEST(an_integrated_gpu_counts_the_page_cache_as_used_and_shares_the_hosts_memory) {
    CUmemGenericAllocationHandle handle;
    set("SIMGPU_INTEGRATED", "1");
    set("SIMGPU_SIZE", "120GiB");
    set("SIMGPU_PAGE_CACHE", "70GiB");
    assert_true(attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED));
    assert_int_equal(free_bytes(), 50 * GIB);
    mapped(&on_host, 10 * GIB);
    assert_int_equal(free_bytes(), 40 * GIB);
    mapped(&on_device, 110 * GIB);
    assert_int_equal(free_bytes(), 0);
    assert_int_equal(cuMemCreate(&handle, 2 * MIB, &on_host, 0), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(wsl2_offers_rdma_and_then_refuses_access) {
    CUmemAllocationProp for_rdma = on_device;
    for_rdma.allocFlags.gpuDirectRDMACapable = 1;
    set("SIMGPU_RDMA_LIES", "1");
    assert_true(attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
    assert_int_equal(grant(mapped(&for_rdma, 2 * MIB), 0), CUDA_ERROR_UNKNOWN);
    OK(grant(mapped(&on_device, 2 * MIB), 0));
}

TEST(docker_offers_host_backing_and_then_refuses_to_create_it) {
    CUmemGenericAllocationHandle handle;
    set("SIMGPU_HOST_BACKING", "lies");
    assert_true(attribute(HOST_NUMA_VIRTUAL_MEMORY));
    assert_int_equal(cuMemCreate(&handle, 2 * MIB, &on_host, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST(a_device_has_at_most_eight_peers) {
    CUcontext first;
    int possible;
    set("SIMGPU_DEVICES", "16");
    CUdeviceptr address = mapped(&on_device, 2 * MIB);
    for (int device = 0; device <= 8; device++) OK(grant(address, device));
    OK(cuDeviceCanAccessPeer(&possible, 15, 0));
    assert_true(possible);
    assert_int_equal(grant(address, 15), CUDA_ERROR_TOO_MANY_PEERS);
    OK(cuCtxGetCurrent(&first));
    use_device(9);
    assert_int_equal(cuCtxEnablePeerAccess(first, 0), CUDA_ERROR_TOO_MANY_PEERS);
    use_device(8);
    OK(cuCtxEnablePeerAccess(first, 0));
}

TEST(by_default_copied_bytes_last_until_the_first_kernel) {
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr address = plain(MIB);
    OK(cuMemcpyHtoD(address, "x", 1));
    assert_int_equal(first_byte(address), 'x');
    OK(cuModuleLoad(&module, ""));
    OK(cuModuleGetFunction(&kernel, module, "any"));
    OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    assert_int_equal(first_byte(address), 0);
}

TEST(by_default_copied_bytes_have_a_budget) {
    int kept = 0;
    for (int i = 0; i < 20; i++) {
        CUdeviceptr address = plain(64 * MIB);
        OK(cuMemcpyHtoD(address, "x", 1));
        kept += first_byte(address) == 'x';
    }
    assert_int_equal(kept, 4);
}

RUN_TESTS(CASE(host_backed_ranges_are_called_host_memory),
          CASE(an_address_leads_to_its_mapping_and_handle),
          CASE(legacy_ipc_shares_plain_memory_and_refuses_mapped_memory),
          CASE(an_integrated_gpu_counts_the_page_cache_as_used_and_shares_the_hosts_memory),
          CASE(wsl2_offers_rdma_and_then_refuses_access),
          CASE(docker_offers_host_backing_and_then_refuses_to_create_it),
          CASE(a_device_has_at_most_eight_peers),
          CASE(by_default_copied_bytes_last_until_the_first_kernel),
          CASE(by_default_copied_bytes_have_a_budget))
