/* Handles shared between processes. The file has the handle's bytes, then its device's number. */
#include "sim.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static CUresult map_file(physical *physical, int file) {
    int fixed = physical->bytes ? MAP_FIXED : 0;
    if (config.real_bytes)
        physical->bytes = mmap(physical->bytes, physical->size, PROT_READ | PROT_WRITE,
                               MAP_SHARED | fixed, file, 0);
    return physical->bytes == MAP_FAILED ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    CALL;
    physical *exported = physical_of(handle);
    DEMAND(exported && exported->exportable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
           !flags);
    if (!exported->file) {
        int file = exported->file = memfd_create("simulated handle", MFD_CLOEXEC);
        DEMAND(pwrite(file, &exported->device, sizeof(int), (off_t)exported->size) == sizeof(int));
        DEMAND(!exported->bytes ||
               pwrite(file, exported->bytes, exported->size, 0) == (ssize_t)exported->size);
        CHECK(map_file(exported, file));
    }
    *(int *)descriptor = fcntl(exported->file, F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType type) {
    int file = (int)(intptr_t)descriptor;
    struct stat status;
    CALL;
    DEMAND(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !fstat(file, &status));
    physical found = {
        .size = round_down((uint64_t)status.st_size, GRANULE), .references = 1, .imported = true};
    DEMAND(pread(file, &found.device, sizeof(int), (off_t)found.size) == sizeof(int));
    CHECK(map_file(&found, file));
    physical *imported = sim_calloc(sizeof *imported);
    *imported = found;
    *handle = handle_for(imported);
    return CUDA_SUCCESS;
}
