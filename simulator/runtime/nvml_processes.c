/* NVML's list of the processes on a device. */
#include "simgpu.h"

#include <stdlib.h>
#include <string.h>

enum { NVML_SUCCESS = 0, NVML_ERROR_NOT_FOUND = 6, MOST_PROCESSES = 256 };

typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} process;

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
    static const char all_but_the_number[] = "GPU-00000000-0000-0000-0000-0000000000";
    if (getenv("SIMGPU_NO_NVML") ||
        strncmp(uuid, all_but_the_number, strlen(all_but_the_number)) != 0)
        return NVML_ERROR_NOT_FOUND;
    *device = (void *)(uintptr_t)strtoul(uuid + strlen(all_but_the_number), NULL, 16);
    return NVML_SUCCESS;
}

static int list(simgpu_process_kind kind, void *device, unsigned *count, process *processes) {
    unsigned room = *count;
    uint64_t pid, bytes;
    *count = 0;
    for (int slot = 0; slot < MOST_PROCESSES && *count < room; slot++)
        if (simgpu_process((int)(uintptr_t)device, slot, &pid, &bytes) &&
            simgpu_kind_of_process(slot) == kind)
            processes[(*count)++] = (process){.pid = (unsigned)pid, .bytes = bytes};
    return NVML_SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, process *processes) {
    return list(SIMGPU_COMPUTE, device, count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *device, unsigned *count, process *processes) {
    return list(SIMGPU_GRAPHICS, device, count, processes);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(void *device, unsigned *count, process *processes) {
    return list(SIMGPU_MPS, device, count, processes);
}
