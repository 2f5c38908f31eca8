/* Physical memory, reservations and mappings. Device addresses are never valid on the host. */
#include "sim.h"

#include <search.h>
#include <stdlib.h>
#include <unistd.h>

/* Nanoseconds for a handle, and for each MiB of it: bench/probe on an H100, driver 580. */
typedef struct {
    uint64_t fixed, per_mib;
} cost;
static const cost CREATE = {8000, 10}, MAP = {1000, 0}, ACCESS = {22000, 33}, UNMAP = {15000, 12},
                  RELEASE = {10000, 260};

simgpu_ledger ledgers[SIMGPU_HOST + 1];
static void *views, *reservations, *unreleased;
static uint64_t next_address = 1ULL << 48;

int interval_compare(const void *a, const void *b) {
    const interval *left = a, *right = b;
    if (left->address + left->size <= right->address) return -1;
    return right->address + right->size <= left->address;
}

static int pointer_compare(const void *a, const void *b) { return (a > b) - (a < b); }

static void *overlapping(void *const *tree, uint64_t address, uint64_t size) {
    void **node = tfind(&(interval){address, size}, tree, interval_compare);
    return node ? *node : NULL;
}

view *view_at(uint64_t address) { return overlapping(&views, address, 1); }

physical *physical_of(CUmemGenericAllocationHandle handle) {
    return tfind((void *)handle, &unreleased, pointer_compare) ? (physical *)handle : NULL;
}

CUmemGenericAllocationHandle handle_for(physical *physical) {
    tsearch(physical, &unreleased, pointer_compare);
    return (uintptr_t)physical;
}

static simgpu_ledger *spend(const physical *physical, cost cost) {
    simgpu_ledger *ledger = &ledgers[physical->device];
    ledger->driver_ns += cost.fixed + cost.per_mib * (physical->size / MIB);
    return ledger;
}

/* An integrated GPU has no memory but the host's, so host-backed handles take from device 0. */
static int card_of(int device) { return device == SIMGPU_HOST && config.integrated ? 0 : device; }

static uint64_t taken_from(int card) {
    return ledgers[card].bytes + (card_of(SIMGPU_HOST) == card ? ledgers[SIMGPU_HOST].bytes : 0);
}

CUresult charge(int device, uint64_t bytes) {
    int card = card_of(device);
    if (card != SIMGPU_HOST &&
        (bytes > config.device_bytes || !card_set(card, taken_from(card) + bytes)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    ledgers[device].bytes += bytes;
    ledgers[device].peak_bytes = max_of(ledgers[device].peak_bytes, ledgers[device].bytes);
    return CUDA_SUCCESS;
}

void refund(int device, uint64_t bytes) {
    int card = card_of(device);
    ledgers[device].bytes -= bytes;
    if (card != SIMGPU_HOST) card_set(card, taken_from(card));
}

static CUresult create(int device, uint64_t size, physical **created) {
    CHECK(charge(device, size));
    physical *fresh = *created = sim_calloc(sizeof *fresh);
    *fresh = (physical){.device = device, .size = size, .references = 1};
    spend(fresh, CREATE)->creates++;
    ledgers[device].handles++;
    return CUDA_SUCCESS;
}

static void drop(physical *physical) {
    if (--physical->references) return;
    if (!physical->imported) {
        simgpu_ledger *ledger = spend(physical, RELEASE);
        ledger->releases++;
        ledger->handles--;
        refund(physical->device, physical->size);
    }
    if (physical->file) close(physical->file);
    bytes_destroy(physical);
    free(physical);
}

static view *map(physical *physical, uint64_t address) {
    view *fresh = sim_calloc(sizeof *fresh);
    *fresh = (view){.at = {address, physical->size}, .physical = physical};
    tsearch(fresh, &views, interval_compare);
    physical->references++;
    simgpu_ledger *ledger = spend(physical, MAP);
    ledger->maps++;
    ledger->peak_mappings = max_of(ledger->peak_mappings, ++ledger->mappings);
    return fresh;
}

static void unmap(view *view) {
    hazards_unmapping(view);
    simgpu_ledger *ledger = spend(view->physical, UNMAP);
    ledger->unmaps++;
    ledger->mappings--;
    tdelete(view, &views, interval_compare);
    drop(view->physical);
    free(view);
}

static uint64_t take_addresses(uint64_t size, uint64_t alignment) {
    uint64_t address = round_up(next_address, max_of(alignment, GRANULE));
    next_address = address + size;
    return address;
}

static bool is_host(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && !location.id && config.host_backing;
}

static CUresult check_memory(const CUmemAllocationProp *memory) {
    if (!config.virtual_memory) return CUDA_ERROR_NOT_SUPPORTED;
    if (is_host(memory->location)) return CUDA_SUCCESS;
    DEMAND(memory->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           memory->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    return is_device(memory->location.id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *memory,
                                       CUmemAllocationGranularity_flags option) {
    CALL;
    DEMAND(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    *granularity = GRANULE;
    return check_memory(memory);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    CALL;
    if (!config.virtual_memory) return CUDA_ERROR_NOT_SUPPORTED;
    DEMAND(size && size % GRANULE == 0 && !(alignment & (alignment - 1)) && hint % GRANULE == 0 &&
           !flags);
    if (size > config.largest_reservation) return CUDA_ERROR_OUT_OF_MEMORY;
    interval *range = sim_calloc(sizeof *range);
    *range = (interval){take_addresses(size, alignment), size};
    tsearch(range, &reservations, interval_compare);
    ledgers[0].address_space += size;
    *address = range->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    CALL;
    interval *range = overlapping(&reservations, address, 1);
    DEMAND(range && range->address == address && range->size == size &&
           !overlapping(&views, address, size));
    tdelete(range, &reservations, interval_compare);
    ledgers[0].address_space -= size;
    free(range);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *memory, unsigned long long flags) {
    physical *fresh;
    CALL;
    CHECK(check_memory(memory));
    DEMAND(size && size % GRANULE == 0 && !flags);
    DEMAND(!(is_host(memory->location) && config.host_backing_lies));
    CHECK(create(is_host(memory->location) ? SIMGPU_HOST : memory->location.id, size, &fresh));
    fresh->exportable = memory->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    fresh->rdma_capable = memory->allocFlags.gpuDirectRDMACapable;
    *handle = handle_for(fresh);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    CALL;
    physical *released = physical_of(handle);
    DEMAND(released);
    if (released->retains)
        released->retains--;
    else
        tdelete(released, &unreleased, pointer_compare);
    drop(released);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    CALL;
    const view *view = view_at((uintptr_t)address);
    DEMAND(view && !view->plain);
    view->physical->references++;
    if (physical_of((uintptr_t)view->physical)) view->physical->retains++;
    *handle = handle_for(view->physical);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    physical *mapped = (physical *)handle;
    CALL;
    DEMAND(physical_of(handle) && !flags && address % GRANULE == 0);
    if (offset || size != mapped->size) return CUDA_ERROR_NOT_SUPPORTED;
    const interval *range = overlapping(&reservations, address, 1);
    DEMAND(range && address + size <= range->address + range->size &&
           !overlapping(&views, address, size));
    map(mapped, address);
    return CUDA_SUCCESS;
}

static CUresult check_whole_mappings(uint64_t address, uint64_t size) {
    uint64_t at = address;
    while (at < address + size) {
        const view *view = view_at(at);
        DEMAND(view && view->at.address == at && !view->plain);
        at += view->at.size;
    }
    DEMAND(size && at == address + size);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
    CALL;
    CHECK(check_whole_mappings(address, size));
    DEMAND(count);
    for (view *view; size; address += view->at.size, size -= view->at.size) {
        view = view_at(address);
        if (view->physical->rdma_capable && config.rdma_lies) return CUDA_ERROR_UNKNOWN;
        for (size_t i = 0; i < count; i++) {
            int device = access[i].location.id;
            bool on_host = view->physical->device == SIMGPU_HOST;
            if (on_host && is_host(access[i].location)) continue;
            DEMAND(access[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE && is_device(device));
            if (!on_host && device != view->physical->device && !config.peer_access)
                return CUDA_ERROR_INVALID_DEVICE;
            if (!on_host) CHECK(devices_connect(view->physical->device, device));
            view->access &= ~(1ULL << device);
            view->access |= (uint64_t)(access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
                            << device;
            spend(view->physical, ACCESS)->accesses++;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    CALL;
    CHECK(check_whole_mappings(address, size));
    for (uint64_t end = address + size; address < end;) {
        view *view = view_at(address);
        address += view->at.size;
        unmap(view);
    }
    return CUDA_SUCCESS;
}

/* The view takes over the reference that the handle was born with. */
view *plain_map(physical *physical, int device) {
    view *view = map(physical, take_addresses(physical->size, 0));
    view->plain = true;
    view->access = 1ULL << device;
    spend(physical, ACCESS)->accesses++;
    physical->references--;
    return view;
}

CUresult plain_create(int device, uint64_t size, view **created) {
    physical *fresh;
    if (size > config.device_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    CHECK(create(device, round_up(size, GRANULE), &fresh));
    *created = plain_map(fresh, device);
    return CUDA_SUCCESS;
}

void plain_destroy(view *view) {
    if (view->context) LIST_REMOVE(&view->context->allocations, view);
    unmap(view);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    CUcontext context;
    view *view;
    CALL;
    CHECK(current_context(&context));
    CHECK(capture_check_unsafe("cuMemAlloc"));
    DEMAND(size);
    CHECK(plain_create(context->device, size, &view));
    view->context = context->owner;
    LIST_PUSH(&view->context->allocations, view);
    *address = view->at.address;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    CALL;
    CHECK(capture_check_unsafe("cuMemFree"));
    view *view = view_at(address);
    DEMAND(view && view->plain && view->at.address == address && !view->physical->imported);
    CHECK(context_wait(view->context ?: primary_context(view->physical->device)));
    plain_destroy(view);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total) {
    CUcontext context;
    CALL;
    CHECK(current_context(&context));
    *total = config.device_bytes;
    /* The kernel gives the page cache up on demand, so only this figure counts it as used. */
    uint64_t page_cache = config.integrated ? config.page_cache_bytes : 0;
    *free_bytes = minus_or_zero(config.device_bytes, taken_from(context->device) +
                                                         card_others(context->device) + page_cache);
    return CUDA_SUCCESS;
}
