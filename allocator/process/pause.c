#include "process/pause.h"

#include "memory/sleep.h"
#include "policy/idle.h"
#include "policy/reclaim.h"
#include "policy/release.h"

#define ACTIVE_EACH(each, backing)                                                                 \
    for (region *region = (backing)->regions; region; region = region->next)                       \
        MAPPINGS_EACH (each, backing, region, region->base, region->used_until)                    \
            if (mapping_is_active(each))

#define SPANS_EACH(each, backing)                                                                  \
    for (region *region = (backing)->regions; region; region = region->next)                       \
        for (span *each = region->edge.after; each != &region->edge; each = each->after)

snug_status pause_quiesce_unlocking(device *device) {
    heap *heap = &device->heap;
    if (heap->pools.captures)
        return FAIL(SNUG_ERROR_CAPTURE, "GPU %d is capturing a graph", heap->ordinal);
    TRY(reclaim_unlocking(heap, NULL));
    TRY(release_trim_unlocking(heap, &device->budget, 0));
    TRY(lanes_mark(&heap->lanes));
    TRY(reclaim_synchronize_unlocking(heap));
    return release_settled_unlocking(heap, 0, 0);
}

/* A segment's address would go with its memory, and another process keeps what it has mapped. */
static void choose_leaving(backing *backing) {
    ACTIVE_EACH (each, backing) each->handle->leaves = !is_segment(region);
    SPANS_EACH (block, backing) {
        if (block->state != SPAN_LIVE || !(block->marks & BLOCK_EXPORTED)) continue;
        MAPPINGS_EACH (each, backing, region, block->address, span_end(block))
            each->handle->leaves = false;
    }
}

static snug_status note_ranges(const backing *backing, saved_bytes *saved) {
    SPANS_EACH (block, backing) {
        if (block->state != SPAN_LIVE) continue;
        MAPPINGS_EACH (each, backing, region, block->address, span_end(block)) {
            uint64_t from = max_of(block->address, each->address),
                     to = min_of(span_end(block), mapping_end(each));
            if (each->handle->leaves)
                TRY(saved_add(saved, region, from, to - from, !(block->marks & BLOCK_DISCARDABLE)));
        }
    }
    return SNUG_OK;
}

snug_status pause_save(device *device) {
    heap *heap = &device->heap;
    if (heap->detours & DETOUR_PAUSED) return SNUG_OK;
    if (!driver.cuMemHostAlloc || !driver.cuMemFreeHost || !driver.cuMemcpyDtoHAsync ||
        !driver.cuMemcpyHtoDAsync || !driver.cuMemsetD8Async)
        return FAIL(SNUG_ERROR_NO_DRIVER, "this driver cannot copy to the host");
    choose_leaving(&heap->backing);
    snug_status status = note_ranges(&heap->backing, &device->saved);
    if (status == SNUG_OK) status = saved_copy_out(&device->saved);
    if (status != SNUG_OK) {
        driver.cuCtxSynchronize(); /* no copy may still be writing to the buffers */
        saved_clear(&device->saved);
    }
    heap_set_detour(heap, DETOUR_PAUSED, status == SNUG_OK);
    return status;
}

snug_status pause_return_memory(device *device) {
    backing *backing = &device->heap.backing;
    ACTIVE_EACH (each, backing) {
        if (!each->handle->leaves) continue;
        device->bytes_are_lost = true;
        TRY(sleep_begin(backing, each));
    }
    return SNUG_OK;
}

/* Only the granules on which blocks lie need come back, so survivors strand nothing any more. */
static snug_status drop_free_granules_unlocking(device *device) {
    heap *heap = &device->heap;
    backing *backing = &heap->backing;
    uint64_t granule = heap_granule(heap);
    TRY(pause_quiesce_unlocking(device));
    SPANS_EACH (each, backing) {
        uint64_t from = round_up(each->address, granule), to = round_down(span_end(each), granule);
        if (each->state != SPAN_FREE || is_segment(region) || from >= to ||
            !idle_span_is_open(heap, each))
            continue;
        TRY(sleep_split(backing, region, from));
        TRY(sleep_split(backing, region, to));
        index_remove(&each->lane->free[each->zone], each); /* so that it is searched anew */
        index_insert(&each->lane->free[each->zone], each);
    }
    return release_settled_unlocking(heap, 0, 0);
}

static snug_status wake(device *device) {
    heap *heap = &device->heap;
    backing *backing = &heap->backing;
    uint64_t needed = backing->asleep;
    ACTIVE_EACH (each, backing) {
        snug_status status = each->handle->leaves ? sleep_end(backing, each) : SNUG_OK;
        if (status == SNUG_ERROR_OUT_OF_MEMORY)
            return FAIL(status,
                        "GPU %d has no room for the %s that were paused. They are still safe on "
                        "the host: free memory and resume again",
                        heap->ordinal, SIZE_TEXT(needed));
        TRY(status);
    }
    /* Blocks that were freed during the pause may have lost their memory. */
    for (const saved_range *range = device->saved.ranges;
         range < device->saved.ranges + device->saved.count; range++) {
        uint64_t end = range->address + range->size;
        MAPPINGS_EACH (each, backing, range->region, round_down(range->address, heap_granule(heap)),
                       end) {
            if (mapping_is_active(each))
                TRY(saved_copy_in(range, max_of(range->address, each->address),
                                  min_of(end, mapping_end(each))));
        }
    }
    return driver_check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

snug_status pause_end_unlocking(device *device) {
    heap *heap = &device->heap;
    if (!(heap->detours & DETOUR_PAUSED)) return SNUG_OK;
    if (device->bytes_are_lost) {
        TRY(drop_free_granules_unlocking(device));
        snug_status status = wake(device);
        if (status != SNUG_OK) {
            /* A stray kernel must fault, and not find memory that lacks its bytes. */
            driver.cuCtxSynchronize();
            (void)pause_return_memory(device);
            return status;
        }
    }
    device->bytes_are_lost = false;
    saved_clear(&device->saved);
    heap_set_detour(heap, DETOUR_PAUSED, false);
    (void)release_preallocate_unlocking(heap, &device->budget);
    return SNUG_OK;
}
