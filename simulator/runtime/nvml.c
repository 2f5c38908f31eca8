/* NVML, as far as XLA and PyTorch need it. nvml.h is in none of the packages that the
 * build uses; the types and numbers here are those of its documentation. */
#include <stdio.h>

typedef enum { NVML_SUCCESS = 0, NVML_ERROR_NOT_SUPPORTED = 3 } nvmlReturn_t;

nvmlReturn_t nvmlInit_v2(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

const char *nvmlErrorString(nvmlReturn_t result) {
    return result == NVML_SUCCESS ? "Success" : "Not Supported";
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
    static char any_device;
    (void)id;
    *device = &any_device;
    return NVML_SUCCESS;
}

/* PyTorch lists the card's processes when its own allocator runs out of memory. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count, void *processes) {
    (void)device, (void)processes;
    *count = 0;
    return NVML_SUCCESS;
}

#define UNSUPPORTED(name)                                                                          \
    nvmlReturn_t name(void) { return NVML_ERROR_NOT_SUPPORTED; }
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
UNSUPPORTED(nvmlSystemGetCudaDriverVersion_v2)

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    snprintf(version, length, "580.0.0");
    return NVML_SUCCESS;
}
