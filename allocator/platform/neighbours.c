#include "platform/neighbours.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_PROCESSES = 256 };

/* nvmlProcessInfo_t, as the _v3 call fills it. NVML's header is in none of the build's packages. */
typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} process;

static void *symbol(const char *name) {
    void *found = dlsym(RTLD_DEFAULT, name),
         *library = found ? NULL : dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
    return library ? dlsym(library, name) : found;
}

/* NVML numbers devices its own way, so they are matched by UUID. */
static bool list_processes(CUdevice device, process *processes, unsigned *count) {
    int (*start)(void) = (int (*)(void))symbol("nvmlInit_v2");
    int (*find)(const char *, void **) =
        (int (*)(const char *, void **))symbol("nvmlDeviceGetHandleByUUID");
    int (*list)(void *, unsigned *, process *) =
        (int (*)(void *, unsigned *, process *))symbol("nvmlDeviceGetComputeRunningProcesses_v3");
    CUuuid uuid;
    if (!start || !find || !list || !driver.cuDeviceGetUuid ||
        driver.cuDeviceGetUuid(&uuid, device))
        return false;
    char name[48] = "GPU-", *end = name + 4;
    for (int i = 0; i < 16; i++)
        end += snprintf(end, 4, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x",
                        (unsigned char)uuid.bytes[i]);
    void *handle;
    return !start() && !find(name, &handle) && !list(handle, count, processes);
}

/* In a container NVML gives the host's process numbers; this one is then known only by its size. */
static const process *this_process(const process *processes, unsigned count, uint64_t own_bytes) {
    const process *nearest = NULL;
    for (const process *each = processes; each < processes + count; each++) {
        if (each->bytes < own_bytes) continue;
        if (each->pid == (unsigned)getpid()) return each;
        if (!nearest || each->bytes < nearest->bytes) nearest = each;
    }
    return nearest;
}

neighbours neighbours_of(CUdevice device, uint64_t own_bytes) {
    process processes[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES;
    if (!list_processes(device, processes, &count)) return (neighbours){0};
    const process *own = this_process(processes, count, own_bytes);
    neighbours found = {.known = own};
    uint64_t largest = 0;
    for (const process *each = processes; each < processes + count; each++) {
        if (each->bytes == UINT64_MAX) return (neighbours){0}; /* "not available" */
        if (each == own) continue;
        found.count++;
        found.bytes += each->bytes;
        if (each->bytes >= largest) found.largest_pid = each->pid;
        largest = max_of(largest, each->bytes);
    }
    return found;
}
