/* Devices, which look like an A100, and the connections between them. */
#include "sim.h"

#include <stdio.h>

enum { HOST_NUMA_VIRTUAL_MEMORY = 141 };

static uint32_t connected[SIMGPU_MAX_DEVICES]; /* bit d: to device d */

CUresult devices_connect(int one, int other) {
    if (one == other || connected[one] >> other & 1) return CUDA_SUCCESS;
    if (__builtin_popcount(connected[one]) >= config.max_peers ||
        __builtin_popcount(connected[other]) >= config.max_peers)
        return CUDA_ERROR_TOO_MANY_PEERS;
    connected[one] |= 1U << other;
    connected[other] |= 1U << one;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    CALL;
    *count = config.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    CALL;
    DEMAND_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    CALL;
    DEMAND_DEVICE(device);
    snprintf(name, (size_t)length, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    CALL;
    DEMAND_DEVICE(device);
    *uuid = (CUuuid){.bytes[15] = (char)device};
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    CALL;
    DEMAND_DEVICE(device);
    *bytes = config.device_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
#define IS(name) [CU_DEVICE_ATTRIBUTE_##name]
    static const int fixed[CU_DEVICE_ATTRIBUTE_MAX] = {
        IS(MAX_THREADS_PER_BLOCK) = 1024,
        IS(MAX_BLOCK_DIM_X) = 1024,
        IS(MAX_BLOCK_DIM_Y) = 1024,
        IS(MAX_BLOCK_DIM_Z) = 64,
        IS(MAX_GRID_DIM_X) = INT32_MAX,
        IS(MAX_GRID_DIM_Y) = 65535,
        IS(MAX_GRID_DIM_Z) = 65535,
        IS(MAX_SHARED_MEMORY_PER_BLOCK) = 49152,
        IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = 166912,
        IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = 167936,
        IS(WARP_SIZE) = 32,
        IS(MAX_REGISTERS_PER_BLOCK) = 65536,
        IS(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536,
        IS(CLOCK_RATE) = 1410000,
        IS(MEMORY_CLOCK_RATE) = 1593000,
        IS(GLOBAL_MEMORY_BUS_WIDTH) = 5120,
        IS(MULTIPROCESSOR_COUNT) = 108,
        IS(MAX_THREADS_PER_MULTIPROCESSOR) = 2048,
        IS(MAX_BLOCKS_PER_MULTIPROCESSOR) = 32,
        IS(L2_CACHE_SIZE) = 41943040,
        IS(UNIFIED_ADDRESSING) = 1,
        IS(COMPUTE_CAPABILITY_MAJOR) = 8,
        IS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) = 1,
        IS(MEMORY_POOLS_SUPPORTED) = 1};
    CALL;
    DEMAND_DEVICE(device);
    DEMAND(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    switch ((int)attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        *value = config.virtual_memory;
        break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = config.integrated; break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        *value = config.rdma_lies;
        break;
    case HOST_NUMA_VIRTUAL_MEMORY: *value = config.host_backing; break;
    default: *value = fixed[attribute];
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *possible, CUdevice device, CUdevice peer) {
    CALL;
    DEMAND_DEVICE(device);
    DEMAND_DEVICE(peer);
    *possible = config.peer_access && device != peer;
    return CUDA_SUCCESS;
}
