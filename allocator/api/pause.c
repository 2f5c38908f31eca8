/* The calls that give the card back, and take it again. */
#include "process/pause.h"

#include <stdio.h>

static snug_status on_all_devices(snug_status (*step)(device *)) {
    for (uint64_t devices = snug_devices_in_use(); devices; devices &= devices - 1) {
        session session;
        TRY(session_begin(&session, __builtin_ctzll(devices)));
        TRY(session_end(&session, step(session.device)));
    }
    return SNUG_OK;
}

static snug_status refuse_if_forked(void) {
    return snug_is_forked()
               ? FAIL(SNUG_ERROR_FORKED, "a forked child cannot move its parent's GPU memory")
               : SNUG_OK;
}

/* A further context's work is not covered by the synchronisation of the primary one. */
static snug_status synchronize_callers_context(void) {
    CUcontext current = NULL;
    if (snug_devices_in_use()) TRY(CUDA(cuCtxGetCurrent, &current));
    return devices_is_usual_context(current)
               ? SNUG_OK
               : driver_check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

/* One device's kernels may be writing another's blocks, so all have stopped before any is saved. */
static snug_status pause_all(void) {
    TRY(synchronize_callers_context());
    TRY(on_all_devices(pause_quiesce_unlocking));
    TRY(on_all_devices(pause_save));
    return on_all_devices(pause_return_memory);
}

static snug_pause_result result_so_far(void) {
    snug_pause_result result = {0};
    for (uint64_t devices = snug_devices_in_use(); devices; devices &= devices - 1) {
        device *device = devices_started[__builtin_ctzll(devices)];
        lock_acquire(&device->heap.lock);
        result.saved += device->saved.bytes;
        result.stayed += backing_awake(&device->heap.backing);
        lock_release(&device->heap.lock);
    }
    return result;
}

snug_status snug_pause(snug_pause_result *result) {
    TRY(refuse_if_forked());
    snug_pause_result before = result_so_far();
    snug_status status = pause_all();
    if (status != SNUG_OK) {
        char cause[512];
        snprintf(cause, sizeof cause, "%s", snug_last_error());
        /* A caller that was running goes on running. */
        bool runs = before.saved || snug_resume() == SNUG_OK;
        return FAIL(status, "%s%s", cause,
                    runs ? "" : ". Some memory is paused: pause again, or resume");
    }
    if (!result) return SNUG_OK;
    *result = result_so_far();
    result->returned = minus_or_zero(before.stayed, result->stayed);
    return SNUG_OK;
}

snug_status snug_resume(void) {
    TRY(refuse_if_forked());
    return on_all_devices(pause_end_unlocking);
}

static snug_status release_buffers(device *device) {
    return device->heap.detours & DETOUR_PAUSED ? SNUG_OK : saved_release_buffers(&device->saved);
}

snug_status snug_release_pause_buffers(void) { return on_all_devices(release_buffers); }

snug_status snug_set_discardable(const void *ptr, size_t size, int discardable) {
    device *device;
    span **link = devices_lock_block(ptr, &device);
    if (!link)
        return FAIL(SNUG_ERROR_INVALID_POINTER, "%p is not the start of a live block of snug's",
                    ptr);
    span *block = *link;
    if (heap_block_size(size) != block->size || size < block->requested)
        return devices_unlock(
            device, FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                         "the block has %s and not %s, and only a whole block can be discarded",
                         SIZE_TEXT(block->requested), SIZE_TEXT(size)));
    block->marks = (uint8_t)(discardable ? block->marks | BLOCK_DISCARDABLE
                                         : block->marks & ~BLOCK_DISCARDABLE);
    return devices_unlock(device, SNUG_OK);
}
