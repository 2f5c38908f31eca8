#include "memory/backing.h"

/* Addresses are free, and spare ones let a block avoid stale aliases. */
enum { LARGE_REGION_DEVICES = 16 };
#define SEGMENT_GRANULE (2 * MIB)

static CUmemAllocationProp device_memory(const backing *backing) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = backing->access[0].location,
                                 .requestedHandleTypes =
                                     backing->exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                         : CU_MEM_HANDLE_TYPE_NONE,
                                 .allocFlags.gpuDirectRDMACapable = backing->rdma_capable};
}

static CUmemAccessDesc access_for(CUdevice device) {
    return (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                             CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

static bool has(CUdevice device, CUdevice_attribute attribute) {
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

bool backing_can_use_host(CUdevice device) {
    const int host_numa_virtual_memory = 141; /* named in cuda.h only from CUDA 12.9 */
    return has(device, (CUdevice_attribute)host_numa_virtual_memory);
}

/* The CPU gets access too, since pointer queries tell callers that this is host memory. */
static snug_status place_on_host(backing *backing) {
    int node;
    TRY(CUDA(cuDeviceGetAttribute, &node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, backing->device));
    backing->access[backing->access_count++] = backing->access[0];
    backing->access[0].location =
        (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = node < 0 ? 0 : node};
    backing->exportable = backing->rdma_capable = false;
    return SNUG_OK;
}

snug_status backing_start(backing *backing, CUdevice device, uint64_t device_bytes) {
    int supported = 0;
    size_t granule = SEGMENT_GRANULE;
    backing->device = device;
    backing->access[0] = access_for(device);
    backing->access_count = 1;
    TRY(CUDA(cuDeviceGetAttribute, &supported,
             CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device));
    backing->exportable =
        driver.cuMemExportToShareableHandle &&
        has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    backing->rdma_capable =
        has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    if (backing->on_host) TRY(place_on_host(backing));
    CUmemAllocationProp memory = device_memory(backing);
    if (supported)
        TRY(CUDA(cuMemGetAllocationGranularity, &granule, &memory,
                 CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    backing->virtual_memory = supported;
    backing->granule = max_of(granule, round_down(SEGMENT_GRANULE, granule));
    backing->region_bytes = round_up(device_bytes, backing->granule);
    atomic_store(&backing->lowest, UINT64_MAX);
    return SNUG_OK;
}

static void free_region(region *region) {
    libc.free(region->by_granule);
    libc.free(region);
}

/* All that can fail on the host, done before the driver is asked. */
static snug_status new_region(backing *backing, uint64_t size, region **created) {
    region *fresh;
    TRY(NEW(fresh, 1));
    snug_status status = NEW(fresh->by_granule, size / backing->granule);
    if (status != SNUG_OK) {
        free_region(fresh);
        return status;
    }
    fresh->size = size;
    *created = fresh;
    return SNUG_OK;
}

static void add_region(backing *backing, region *region, zone zone, uint64_t base,
                       span_state edge) {
    region->base = region->top = base;
    region->zone = zone;
    region->edge = (span){.before = &region->edge, .after = &region->edge, .state = edge};
    LIST_PUSH(&backing->regions, region);
    backing->address_space += region->size;
    atomic_store(&backing->lowest, min_of(atomic_load(&backing->lowest), base));
    atomic_store(&backing->highest, max_of(atomic_load(&backing->highest), base + region->size));
}

snug_status backing_reserve(backing *backing, zone zone, uint64_t least, region **created) {
    uint64_t size = backing->region_bytes * (zone == ZONE_LARGE ? LARGE_REGION_DEVICES : 1);
    least = round_up(least, backing->granule);
    for (size = min_of(size, LARGEST_SPAN);; size /= 2) {
        region *fresh;
        CUdeviceptr base;
        size = max_of(round_down(size, backing->granule), least);
        TRY(new_region(backing, size, &fresh));
        snug_status status = CUDA(cuMemAddressReserve, &base, size, backing->granule, 0, 0);
        if (status == SNUG_OK) {
            add_region(backing, fresh, zone, base, SPAN_TOP);
            *created = fresh;
            return SNUG_OK;
        }
        free_region(fresh);
        if (size == least) return status;
    }
}

static snug_status obtain_memory(const backing *backing, uint64_t size, unsigned long long *id) {
    CUmemAllocationProp memory = device_memory(backing);
    return backing->virtual_memory ? CUDA(cuMemCreate, id, size, &memory, 0)
                                   : CUDA(cuMemAlloc, id, size);
}

static snug_status add_handle(backing *backing, uint64_t size, void *given, handle **created) {
    handle *fresh;
    unsigned long long id = (uintptr_t)given;
    TRY(NEW(fresh, 1));
    snug_status status = given ? SNUG_OK : obtain_memory(backing, size, &id);
    if (status != SNUG_OK) {
        libc.free(fresh);
        return status;
    }
    fresh->id = id;
    fresh->size = size;
    LIST_PUSH(&backing->loose, fresh);
    gauge_add(&backing->handles, 1);
    gauge_add(&backing->held, size);
    *created = fresh;
    return SNUG_OK;
}

snug_status backing_create(backing *backing, uint64_t size, handle **created) {
    return add_handle(backing, size, NULL, created);
}

static void enter_in_table(const backing *backing, const mapping *place, mapping *entry) {
    uint64_t first = (place->address - place->region->base) / backing->granule;
    for (uint64_t i = 0; i < place->handle->size / backing->granule; i++)
        place->region->by_granule[first + i] = entry;
}

static void list_stale(backing *backing, mapping *mapping) {
    LIST_PUSH(&backing->stale, mapping);
    backing->stale_count++;
    if (mapping->lane) lane_hold(mapping->lane);
}

static void unlist_stale(backing *backing, mapping *mapping) {
    LIST_REMOVE(&backing->stale, mapping);
    backing->stale_count--;
    if (mapping->lane) lane_drop(mapping->lane);
}

static void add_mapping(backing *backing, mapping *fresh, handle *handle, region *region,
                        uint64_t address) {
    *fresh = (mapping){
        .handle = handle, .region = region, .address = address, .sibling = handle->mappings};
    handle->mappings = fresh;
    backing->mapping_count++;
    enter_in_table(backing, fresh, fresh);
    list_stale(backing, fresh);
}

snug_status backing_create_segment(backing *backing, zone zone, uint64_t size, void *given,
                                   mapping **stale) {
    region *region;
    handle *handle;
    TRY(new_region(backing, size, &region));
    snug_status status = NEW(*stale, 1);
    if (status == SNUG_OK) status = add_handle(backing, size, given, &handle);
    if (status != SNUG_OK) {
        libc.free(*stale);
        free_region(region);
        return status;
    }
    add_region(backing, region, zone, handle->id, SPAN_EDGE);
    add_mapping(backing, *stale, handle, region, handle->id);
    (*stale)->accessible = true;
    return SNUG_OK;
}

snug_status backing_map(backing *backing, handle *handle, region *region, uint64_t address,
                        mapping **stale) {
    TRY(NEW(*stale, 1));
    snug_status status = CUDA(cuMemMap, address, handle->size, 0, handle->id, 0);
    if (status != SNUG_OK) {
        libc.free(*stale);
        return status;
    }
    add_mapping(backing, *stale, handle, region, address);
    TRY(CUDA(cuMemSetAccess, address, handle->size, backing->access, backing->access_count));
    (*stale)->accessible = true;
    return SNUG_OK;
}

snug_status backing_unmap(backing *backing, mapping *stale) {
    region *region = stale->region;
    if (!is_segment(region)) TRY(CUDA(cuMemUnmap, stale->address, stale->handle->size));
    enter_in_table(backing, stale, NULL);
    unlist_stale(backing, stale);
    mapping **link = &stale->handle->mappings;
    while (*link != stale) link = &(*link)->sibling;
    *link = stale->sibling;
    backing->mapping_count--;
    libc.free(stale);
    if (is_segment(region)) {
        LIST_REMOVE(&backing->regions, region);
        backing->address_space -= region->size;
        free_region(region);
    }
    return SNUG_OK;
}

void backing_begin_release(backing *backing, handle *handle) {
    LIST_REMOVE(&backing->loose, handle);
    backing->releasing += handle->size;
}

snug_status backing_release(const backing *backing, const handle *handle) {
    return backing->virtual_memory ? CUDA(cuMemRelease, handle->id) : CUDA(cuMemFree, handle->id);
}

void backing_end_release(backing *backing, handle *handle, bool released) {
    backing->releasing -= handle->size;
    if (!released) {
        LIST_PUSH(&backing->loose, handle);
        return;
    }
    backing->held.current -= handle->size;
    backing->handles.current--;
    libc.free(handle);
}

void backing_deactivate(backing *backing, handle *handle, lane *lane, uint64_t stamp) {
    handle->active->lane = lane;
    handle->active->stamp = stamp;
    list_stale(backing, handle->active);
    handle->active = NULL;
    LIST_PUSH(&backing->loose, handle);
}

void backing_activate(backing *backing, mapping *stale) {
    unlist_stale(backing, stale);
    stale->handle->active = stale;
    LIST_REMOVE(&backing->loose, stale->handle);
}

snug_status backing_add_peer(backing *backing, CUdevice peer) {
    for (size_t i = backing->on_host; i < backing->access_count; i++)
        if (backing->access[i].location.id == peer) return SNUG_OK;
    CUmemAccessDesc access = access_for(peer);
    for (region *region = backing->regions; region; region = region->next)
        for (uint64_t at = region->base; at < region->top && !is_segment(region);) {
            const mapping *mapping = backing_mapping_at(backing, region, at);
            if (mapping) TRY(CUDA(cuMemSetAccess, at, mapping->handle->size, &access, 1));
            at += mapping ? mapping->handle->size : backing->granule;
        }
    backing->access[backing->access_count++] = access;
    return SNUG_OK;
}
