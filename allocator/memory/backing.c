#include "memory/backing.h"

snug_status backing_start(backing *backing, CUdevice device,
                          snug_status (*start_source)(source *, CUdevice)) {
    TRY(start_source(&backing->own, device));
    source_start_plain(&backing->plain, device);
    backing->access[0] = source_access_for(device);
    backing->access_count = 1;
    /* The CPU gets access too, since pointer queries tell callers that this is host memory. */
    if (backing->own.is_host)
        backing->access[backing->access_count++] =
            (CUmemAccessDesc){backing->own.properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    atomic_store(&backing->lowest, UINT64_MAX);
    return SNUG_OK;
}

/* ---- Regions ---- */

static void free_region(region *region) {
    libc.free(region->by_granule);
    libc.free(region);
}

static uint64_t table_entries(const backing *backing, const region *region, uint64_t size) {
    return is_segment(region) ? 1 : size / backing->own.granule;
}

/* All that can fail on the host, done before the driver is asked. */
static snug_status new_region(const backing *backing, zone zone, uint64_t size, region **created) {
    region *fresh;
    TRY(NEW(fresh, 1));
    *fresh = (region){.size = size, .zone = zone};
    snug_status status = NEW(fresh->by_granule, table_entries(backing, fresh, size));
    if (status != SNUG_OK) {
        free_region(fresh);
        return status;
    }
    *created = fresh;
    return SNUG_OK;
}

static void add_region(backing *backing, region *region, uint64_t base) {
    region->base = base;
    region->edge = (span){.before = &region->edge, .after = &region->edge, .state = SPAN_EDGE};
    LIST_PUSH(&backing->regions, region);
    backing->address_space += region->size;
    atomic_store(&backing->lowest, min_of(atomic_load(&backing->lowest), base));
    atomic_store(&backing->highest, max_of(atomic_load(&backing->highest), base + region->size));
}

snug_status backing_reserve(backing *backing, zone zone, uint64_t wanted, uint64_t least,
                            region **created) {
    uint64_t granule = backing->own.granule;
    least = round_up(least, granule);
    for (uint64_t size = min_of(wanted, LARGEST_SPAN);; size /= 2) {
        region *fresh;
        CUdeviceptr base;
        size = max_of(round_down(size, granule), least);
        TRY(new_region(backing, zone, size, &fresh));
        snug_status status = CUDA(cuMemAddressReserve, &base, size, granule, 0, 0);
        if (status == SNUG_OK) {
            add_region(backing, fresh, base);
            *created = fresh;
            return SNUG_OK;
        }
        free_region(fresh);
        if (size == least) return status;
    }
}

/* ---- Mappings ---- */

void backing_enter_in_table(const backing *backing, const mapping *place, mapping *entry) {
    uint64_t first = (place->address - place->region->base) / backing->own.granule;
    for (uint64_t i = 0; i < table_entries(backing, place->region, place->handle->size); i++)
        place->region->by_granule[first + i] = entry;
}

static void list_stale(backing *backing, mapping *mapping) {
    LIST_PUSH(&backing->stale, mapping);
    if (!backing->stale_count++) backing->oldest_stale = mapping;
    if (mapping->lane) lane_hold(mapping->lane);
}

static void unlist_stale(backing *backing, mapping *mapping) {
    if (backing->oldest_stale == mapping) backing->oldest_stale = mapping->previous;
    LIST_REMOVE(&backing->stale, mapping);
    backing->stale_count--;
    if (mapping->lane) lane_drop(mapping->lane);
}

static void add_mapping(backing *backing, mapping *fresh, handle *handle, region *region,
                        uint64_t address) {
    *fresh = (mapping){
        .handle = handle, .region = region, .address = address, .sibling = handle->mappings};
    handle->mappings = fresh;
    region->used_until = max_of(region->used_until, mapping_end(fresh));
    backing->mapping_count++;
    backing_enter_in_table(backing, fresh, fresh);
    list_stale(backing, fresh);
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
    if (!is_segment(region) && !stale->unmapped)
        TRY(CUDA(cuMemUnmap, stale->address, stale->handle->size));
    backing_enter_in_table(backing, stale, NULL);
    unlist_stale(backing, stale);
    mapping **link = &stale->handle->mappings;
    while (*link != stale) link = &(*link)->sibling;
    *link = stale->sibling;
    backing->mapping_count--;
    libc.free(stale);
    if (is_segment(region)) {
        LIST_REMOVE(&backing->regions, region);
        backing->segments--;
        backing->address_space -= region->size;
        free_region(region);
    }
    return SNUG_OK;
}

void backing_deactivate(backing *backing, handle *handle, lane *lane, uint64_t stamp) {
    handle->active->lane = lane;
    handle->active->stamp = stamp;
    if (lane) lane->left_alias_at = max_of(lane->left_alias_at, stamp);
    list_stale(backing, handle->active);
    handle->active = NULL;
    LIST_PUSH(&backing->loose, handle);
}

void backing_activate(backing *backing, mapping *stale) {
    unlist_stale(backing, stale);
    stale->handle->active = stale;
    LIST_REMOVE(&backing->loose, stale->handle);
}

const mapping *backing_busy_alias(const lanes *lanes, const handle *handle) {
    const mapping *newest = NULL;
    for (const mapping *each = handle->mappings; each; each = each->sibling)
        if (!mapping_is_active(each) && !mapping_is_settled(lanes, each) &&
            (!newest || each->stamp > newest->stamp))
            newest = each;
    return newest;
}

/* ---- Handles ---- */

static void add_handle(backing *backing, handle *fresh) {
    LIST_PUSH(&backing->loose, fresh);
    gauge_add(&backing->handles, 1);
    gauge_add(&backing->held, fresh->size);
    if (fresh->source->is_foreign) backing->foreign += fresh->size;
}

/* Gives a handle that is on no list, or NULL. It touches nothing that needs the lock. */
static snug_status new_handle(const source *source, uint64_t size, void *stream, handle **created) {
    TRY(NEW(*created, 1));
    **created = (handle){.size = size, .source = source, .stream = stream};
    snug_status status = source->create(source, size, stream, &(*created)->id);
    if ((*created)->id) return SNUG_OK;
    libc.free(*created);
    *created = NULL;
    return status;
}

snug_status backing_create(backing *backing, uint64_t size, handle **created) {
    TRY(new_handle(&backing->own, size, NULL, created));
    if (*created) add_handle(backing, *created);
    return SNUG_OK;
}

snug_status backing_create_segment_unlocking(backing *backing, lock *lock, const source *source,
                                             zone zone, uint64_t size, void *stream,
                                             mapping **stale) {
    region *region;
    handle *handle = NULL;
    TRY(new_region(backing, zone, size, &region));
    snug_status status = NEW(*stale, 1);
    backing->incoming += size;
    lock_release(lock);
    if (status == SNUG_OK) status = new_handle(source, size, stream, &handle);
    lock_acquire(lock);
    backing->incoming -= size;
    if (!handle) {
        libc.free(*stale);
        *stale = NULL;
        free_region(region);
        return status;
    }
    backing->segments++;
    add_handle(backing, handle);
    add_region(backing, region, handle->id);
    add_mapping(backing, *stale, handle, region, handle->id);
    (*stale)->accessible = true;
    return SNUG_OK;
}

snug_status backing_release_unlocking(backing *backing, lock *lock, handle *handle) {
    const source *source = handle->source;
    while (handle->mappings) TRY(backing_unmap(backing, handle->mappings));
    LIST_REMOVE(&backing->loose, handle);
    backing->releasing += handle->size;
    if (source->may_block) lock_release(lock);
    snug_status status =
        handle->id ? source->release(source, handle->id, handle->size, handle->stream) : SNUG_OK;
    if (source->may_block) lock_acquire(lock);
    backing->releasing -= handle->size;
    if (status != SNUG_OK) {
        LIST_PUSH(&backing->loose, handle);
        return status;
    }
    backing->held.current -= handle->size;
    backing->handles.current--;
    if (!handle->id) backing->asleep -= handle->size;
    if (source->is_foreign) backing->foreign -= handle->size;
    libc.free(handle);
    return SNUG_OK;
}

snug_status backing_add_peer(backing *backing, CUdevice peer) {
    CUmemAccessDesc access = source_access_for(peer);
    bool granted = false;
    for (region *region = backing->regions; region; region = region->next) {
        if (is_segment(region)) continue;
        MAPPINGS_EACH (each, backing, region, region->base, region->used_until) {
            if (each->unmapped) continue;
            TRY(CUDA(cuMemSetAccess, each->address, each->handle->size, &access, 1));
            granted = true;
        }
    }
    /* A refusal must come now. Later it would fail an allocation. */
    if (!granted && backing->own.mapped) TRY(source_probe(&backing->own, &access, 1));
    backing->access[backing->access_count++] = access;
    return SNUG_OK;
}
