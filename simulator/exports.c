/* Memory shared between processes. Its file has the handle's bytes, then its device's number. */
#include "sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* What a CUipcMemHandle holds: where the exporting process has the file open. */
typedef struct {
    pid_t process;
    int file;
} ipc_handle;

static CUresult map_file(physical *physical, int file) {
    int fixed = physical->bytes ? MAP_FIXED : 0;
    if (config.bytes == BYTES_ALL)
        physical->bytes = mmap(physical->bytes, physical->size, PROT_READ | PROT_WRITE,
                               MAP_SHARED | fixed, file, 0);
    return physical->bytes == MAP_FAILED ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

static CUresult move_to_file(physical *exported) {
    if (exported->file) return CUDA_SUCCESS;
    int file = exported->file = memfd_create("simulated handle", MFD_CLOEXEC);
    DEMAND(pwrite(file, &exported->device, sizeof(int), (off_t)exported->size) == sizeof(int));
    DEMAND(!exported->bytes ||
           pwrite(file, exported->bytes, exported->size, 0) == (ssize_t)exported->size);
    return map_file(exported, file);
}

static CUresult import(int file, physical **imported) {
    struct stat status;
    DEMAND(!fstat(file, &status));
    physical found = {
        .size = round_down((uint64_t)status.st_size, GRANULE), .references = 1, .imported = true};
    DEMAND(pread(file, &found.device, sizeof(int), (off_t)found.size) == sizeof(int));
    CHECK(map_file(&found, file));
    *imported = sim_calloc(sizeof found);
    **imported = found;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    CALL;
    physical *exported = physical_of(handle);
    DEMAND(exported && exported->exportable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
           !flags);
    CHECK(move_to_file(exported));
    *(int *)descriptor = fcntl(exported->file, F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType type) {
    physical *imported;
    CALL;
    DEMAND(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    CHECK(import((int)(intptr_t)descriptor, &imported));
    *handle = handle_for(imported);
    return CUDA_SUCCESS;
}

/* Only cuMemAlloc memory has such a handle, and it stands for the whole allocation. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    CALL;
    const view *view = view_at(address);
    DEMAND(view && view->context);
    CHECK(move_to_file(view->physical));
    *handle = (CUipcMemHandle){{0}};
    memcpy(handle, &(ipc_handle){getpid(), view->physical->file}, sizeof(ipc_handle));
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    CUcontext context;
    ipc_handle source;
    physical *imported;
    char path[64];
    CALL;
    CHECK(current_context(&context));
    DEMAND(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    memcpy(&source, &handle, sizeof source);
    if (source.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", source.process, source.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return CUDA_ERROR_INVALID_HANDLE;
    CUresult result = import(file, &imported);
    close(file);
    CHECK(result);
    *address = plain_map(imported, context->device)->at.address;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    CUcontext context;
    CALL;
    CHECK(current_context(&context));
    CHECK(context_wait(context));
    view *view = view_at(address);
    DEMAND(view && view->plain && view->physical->imported && view->at.address == address);
    plain_destroy(view);
    return CUDA_SUCCESS;
}
