#include "memory/sleep.h"

snug_status sleep_begin(backing *backing, mapping *active) {
    handle *handle = active->handle;
    for (mapping *each = handle->mappings, *next; each; each = next) {
        next = each->sibling;
        if (each != active) TRY(backing_unmap(backing, each));
    }
    if (!active->unmapped) TRY(CUDA(cuMemUnmap, active->address, handle->size));
    active->unmapped = true;
    if (!handle->id) return SNUG_OK;
    TRY(handle->source->release(handle->source, handle->id, handle->size, NULL));
    handle->id = 0;
    backing->asleep += handle->size;
    return SNUG_OK;
}

snug_status sleep_end(backing *backing, mapping *active) {
    handle *handle = active->handle;
    if (!handle->id) {
        TRY(handle->source->create(handle->source, handle->size, NULL, &handle->id));
        if (!handle->id) return SNUG_ERROR_OUT_OF_MEMORY;
        backing->asleep -= handle->size;
    }
    if (active->unmapped) TRY(CUDA(cuMemMap, active->address, handle->size, 0, handle->id, 0));
    active->unmapped = false;
    return CUDA(cuMemSetAccess, active->address, handle->size, backing->access,
                backing->access_count);
}

snug_status sleep_split(backing *backing, region *region, uint64_t address) {
    mapping *lower =
                address < region->used_until ? backing_mapping_at(backing, region, address) : NULL,
            *upper;
    handle *second;
    if (!lower || lower->handle->id || lower->address == address) return SNUG_OK;
    TRY(NEW(second, 1));
    snug_status status = NEW(upper, 1);
    if (status != SNUG_OK) {
        libc.free(second);
        return status;
    }
    *second = *lower->handle;
    *upper = *lower;
    second->size = mapping_end(lower) - address;
    second->mappings = second->active = upper;
    upper->handle = second;
    upper->address = address;
    lower->handle->size -= second->size;
    backing_enter_in_table(backing, upper, upper);
    backing->mapping_count++;
    gauge_add(&backing->handles, 1);
    return SNUG_OK;
}
