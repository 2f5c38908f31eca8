#include "memory/source.h"

#include "platform/host_memory.h"

/* The driver hands out plain memory in these units too. */
#define LEAST_GRANULE (2 * MIB)

static snug_status unless_refused(snug_status status) {
    return status == SNUG_ERROR_OUT_OF_MEMORY ? SNUG_OK : status;
}

/* ---- How much there is ---- */

static snug_status available_on_device(const source *source, uint64_t held, uint64_t *bytes) {
    size_t total;
    (void)source, (void)held;
    return CUDA(cuMemGetInfo, bytes, &total);
}

static snug_status available_on_host(const source *source, uint64_t held, uint64_t *bytes) {
    (void)source;
    *bytes = host_memory_to_spare(held);
    return SNUG_OK;
}

/* The driver counts the page cache as used, although the kernel gives that up on demand. */
static snug_status available_if_integrated(const source *source, uint64_t held, uint64_t *bytes) {
    size_t free_bytes, total;
    TRY(CUDA(cuMemGetInfo, &free_bytes, &total));
    TRY(available_on_host(source, held, bytes));
    *bytes = max_of(free_bytes, min_of(*bytes, minus_or_zero(total, held)));
    return SNUG_OK;
}

static snug_status available_unknown(const source *source, uint64_t held, uint64_t *bytes) {
    (void)source, (void)held;
    *bytes = UINT64_MAX;
    return SNUG_OK;
}

bool source_is_integrated(CUdevice device) {
    return driver_device_has(device, CU_DEVICE_ATTRIBUTE_INTEGRATED);
}

/* ---- Plain segments ---- */

static snug_status create_plain(const source *source, uint64_t size, void *stream, uint64_t *id) {
    CUdeviceptr address = 0;
    (void)source, (void)stream;
    snug_status status = CUDA(cuMemAlloc, &address, size);
    *id = status == SNUG_OK ? address : 0;
    return unless_refused(status);
}

static snug_status release_plain(const source *source, uint64_t id, uint64_t size, void *stream) {
    (void)source, (void)size, (void)stream;
    return CUDA(cuMemFree, id);
}

void source_start_plain(source *source, CUdevice device) {
    *source = (struct source){.create = create_plain,
                              .release = release_plain,
                              .available = source_is_integrated(device) ? available_if_integrated
                                                                        : available_on_device,
                              .may_block = true,
                              .granule = LEAST_GRANULE};
}

/* ---- A user's allocator ---- */

static snug_status create_users(const source *source, uint64_t size, void *stream, uint64_t *id) {
    *id = (uintptr_t)source->user.alloc(source->user.context, size, stream);
    return SNUG_OK;
}

static snug_status release_users(const source *source, uint64_t id, uint64_t size, void *stream) {
    source->user.free(source->user.context, (void *)(uintptr_t)id, size, stream);
    return SNUG_OK;
}

void source_start_user(source *source, const snug_pool_source *user) {
    *source = (struct source){.create = create_users,
                              .release = release_users,
                              .available = available_unknown,
                              .may_block = true,
                              .is_foreign = true,
                              .granule = LEAST_GRANULE,
                              .user = *user};
}

/* ---- Mapped memory, of the device or of the host ---- */

static snug_status create_mapped(const source *source, uint64_t size, void *stream, uint64_t *id) {
    CUmemGenericAllocationHandle handle = 0;
    (void)stream;
    snug_status status = CUDA(cuMemCreate, &handle, size, &source->properties, 0);
    *id = status == SNUG_OK ? handle : 0;
    return unless_refused(status);
}

static snug_status release_mapped(const source *source, uint64_t id, uint64_t size, void *stream) {
    (void)source, (void)size, (void)stream;
    return CUDA(cuMemRelease, id);
}

CUmemAccessDesc source_access_for(CUdevice device) {
    return (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                             CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

static snug_status probe_at(const source *source, CUdeviceptr address,
                            const CUmemAccessDesc *access, size_t count) {
    CUmemGenericAllocationHandle handle;
    TRY(CUDA(cuMemCreate, &handle, source->granule, &source->properties, 0));
    snug_status status = CUDA(cuMemMap, address, source->granule, 0, handle, 0);
    if (status == SNUG_OK) {
        status = CUDA(cuMemSetAccess, address, source->granule, access, count);
        driver.cuMemUnmap(address, source->granule);
    }
    driver.cuMemRelease(handle);
    return status;
}

snug_status source_probe(const source *source, const CUmemAccessDesc *access, size_t count) {
    CUdeviceptr address;
    TRY(CUDA(cuMemAddressReserve, &address, source->granule, source->granule, 0, 0));
    snug_status status = probe_at(source, address, access, count);
    driver.cuMemAddressFree(address, source->granule);
    return status;
}

static snug_status start_mapped(source *source, CUmemLocation location) {
    size_t granule;
    source->create = create_mapped;
    source->release = release_mapped;
    source->may_block = false;
    source->properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    source->properties.location = location;
    TRY(CUDA(cuMemGetAllocationGranularity, &granule, &source->properties,
             CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    source->granule = max_of(granule, round_down(LEAST_GRANULE, granule));
    source->mapped = true;
    return SNUG_OK;
}

snug_status source_start_device(source *source, CUdevice device) {
    int supported = 0;
    CUmemAccessDesc access = source_access_for(device);
    CUmemAllocationProp *properties = &source->properties;
    source_start_plain(source, device);
    TRY(CUDA(cuDeviceGetAttribute, &supported,
             CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device));
    if (!supported) return SNUG_OK;
    if (driver.cuMemExportToShareableHandle &&
        driver_device_has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        properties->requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties->allocFlags.gpuDirectRDMACapable =
        driver_device_has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    TRY(start_mapped(source, access.location));
    /* Under WSL2 some cards claim RDMA, and then refuse access to a handle that asks for it. */
    if (properties->allocFlags.gpuDirectRDMACapable &&
        source_probe(source, &access, 1) == SNUG_ERROR_DRIVER)
        properties->allocFlags.gpuDirectRDMACapable = false;
    return SNUG_OK;
}

bool source_host_is_offered(CUdevice device) {
    const int host_numa_virtual_memory = 141; /* named in cuda.h only from CUDA 12.9 */
    return driver_device_has(device, (CUdevice_attribute)host_numa_virtual_memory);
}

snug_status source_start_host(source *source, CUdevice device) {
    int node;
    CUmemAccessDesc access = source_access_for(device);
    *source = (struct source){.available = available_on_host, .is_host = true};
    TRY(CUDA(cuDeviceGetAttribute, &node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device));
    TRY(start_mapped(source, (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA,
                                             .id = node < 0 ? 0 : node}));
    if (source_probe(source, &access, 1) != SNUG_ERROR_DRIVER) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_OPTION, "SNUG_OVERFLOW has no effect: the driver refuses to "
                                           "back GPU memory with the host's. A Docker "
                                           "container needs --cap-add SYS_NICE for that");
}
