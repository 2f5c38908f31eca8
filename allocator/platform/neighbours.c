#include "platform/neighbours.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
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

/* NVML has a call for each kind of process, and one that is of two kinds appears in both. */
static bool add_processes(const char *call, void *handle, process *processes, unsigned *count) {
    int (*list)(void *, unsigned *, process *) =
        (int (*)(void *, unsigned *, process *))symbol(call);
    unsigned earlier = *count, added = MOST_PROCESSES - earlier;
    if (!list || list(handle, &added, processes + earlier)) return false;
    for (const process *each = processes + earlier; each < processes + earlier + added; each++) {
        bool known = false;
        for (unsigned i = 0; i < earlier; i++) known |= processes[i].pid == each->pid;
        if (!known) processes[(*count)++] = *each;
    }
    return true;
}

/* NVML numbers devices its own way, so they are matched by UUID. */
static bool list_processes(CUdevice device, process *processes, unsigned *count) {
    int (*start)(void) = (int (*)(void))symbol("nvmlInit_v2");
    int (*find)(const char *, void **) =
        (int (*)(const char *, void **))symbol("nvmlDeviceGetHandleByUUID");
    CUuuid uuid;
    if (!start || !find || !driver.cuDeviceGetUuid || driver.cuDeviceGetUuid(&uuid, device))
        return false;
    char name[48] = "GPU-", *end = name + 4;
    for (int i = 0; i < 16; i++)
        end += snprintf(end, 4, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x",
                        (unsigned char)uuid.bytes[i]);
    void *handle;
    if (start() || find(name, &handle) ||
        !add_processes("nvmlDeviceGetComputeRunningProcesses_v3", handle, processes, count))
        return false;
    add_processes("nvmlDeviceGetGraphicsRunningProcesses_v3", handle, processes, count);
    add_processes("nvmlDeviceGetMPSComputeRunningProcesses_v3", handle, processes, count);
    return true;
}

/* The program and its first argument, without their folders. Later arguments may hold secrets, and
 * people paste these reports into public places. */
static void read_command(unsigned pid, char *command, size_t capacity) {
    char path[32], line[1024] = {0};
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *file = fopen(path, "re");
    if (!file) return;
    size_t length = fread(line, 1, sizeof line - 3, file);
    fclose(file);
    const char *argument = line + strlen(line) + 1;
    while (*argument == '-' && strlen(argument) == 2 && argument[1] != 'c') argument += 3;
    if (argument >= line + length || *argument == '-') argument = "";
    snprintf(command, capacity, "%.38s%s%.38s", basename(line), *argument ? " " : "",
             basename(argument));
    for (; *command; command++)
        if ((unsigned char)*command < ' ' || (unsigned char)*command > '~') *command = '?';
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
    unsigned count = 0;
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
    /* Under other numbers than this process knows, /proc would name the wrong program. */
    if (found.count && (!own || own->pid == (unsigned)getpid()))
        read_command(found.largest_pid, found.largest_command, sizeof found.largest_command);
    return found;
}
