/* The calls on blocks. Each has a warm path that takes one lock and calls nothing. */
#include "insight/trace.h"
#include "process/devices.h"
#include "process/overflow.h"

WARM device *started_device(int ordinal) {
    if ((unsigned)ordinal >= MAX_DEVICES) return NULL;
    return atomic_load_explicit(&devices_started[ordinal], memory_order_acquire);
}

WARM void *alloc_warm(snug_account which, size_t size, int ordinal, void *stream) {
    device *device = started_device(ordinal);
    if (UNLIKELY(!device || size - 1 >= LARGEST_SPAN)) return NULL;
    heap *heap = &device->heap;
    const account *account = &heap->accounts[which];
    uint64_t rounded = heap_block_size(size);
    void *ptr = NULL;
    lock_acquire(&heap->lock);
    lane *lane = lanes_find_lasting(&heap->lanes, stream);
    if (LIKELY(lane && heap_is_stocked(heap) && !heap->overflowing && account->used &&
               (!which || account_allows(account, rounded)))) {
        span *source = index_find(&lane->free[zone_of(rounded)], rounded);
        if (LIKELY(source && source->ready >= rounded))
            ptr = pointer_to(heap_take(heap, source, lane, size, which));
    }
    lock_release(&heap->lock);
    return ptr;
}

static snug_status search(request *request, void **ptr) {
    TRY(pressure_admit(request));
    TRY(pressure_search(request));
    *ptr = pointer_to(request->block);
    return SNUG_OK;
}

static snug_status alloc_in_session(device *device, request *request, void *stream, void **ptr) {
    TRY(heap_collect_lanes(request->heap));
    TRY(lanes_resolve_own(&request->heap->lanes, stream, &request->lane));
    return pressure_conclude(request, device->host ? overflow_allocate(device, request, stream, ptr)
                                                   : search(request, ptr));
}

static COLD snug_status alloc_cold(snug_account account, void **ptr, size_t size, int ordinal,
                                   void *stream) {
    session session;
    device *device;
    if (!ptr)
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT, "snug_alloc was given no place for the pointer");
    if (!size) return devices_find(ordinal, &device);
    TRY(session_begin(&session, ordinal));
    request request = {.heap = &session.device->heap, .account = account, .requested = size};
    return session_end(&session, alloc_in_session(session.device, &request, stream, ptr));
}

WARM snug_status alloc(snug_account account, void **ptr, size_t size, int device, void *stream) {
    if (LIKELY(ptr && (*ptr = alloc_warm(account, size, device, stream)))) return SNUG_OK;
    return alloc_cold(account, ptr, size, device, stream);
}

snug_status snug_alloc(void **ptr, size_t size, int device, void *stream) {
    return alloc(SNUG_ACCOUNT_NONE, ptr, size, device, stream);
}

snug_status snug_account_alloc(snug_account account, void **ptr, size_t size, int device,
                               void *stream) {
    return alloc(account, ptr, size, device, stream);
}

void *snug_account_alloc_cached(snug_account account, size_t size, int device, void *stream) {
    return alloc_warm(account, size, device, stream);
}

static snug_status explain_address(const heap *heap, const void *ptr) {
    uint64_t address = (uintptr_t)ptr;
    for (const region *region = heap->backing.regions; region; region = region->next) {
        if (address < region->base || address >= region->top) continue;
        const span *span = region->edge.after;
        while (span_end(span) <= address) span = span->after;
        if (span->state != SPAN_LIVE)
            return FAIL(SNUG_ERROR_INVALID_POINTER,
                        "%p is not a live block: it was freed already, or never allocated", ptr);
        return FAIL(SNUG_ERROR_INVALID_POINTER,
                    "%p is not the start of a block: it lies %s inside the one at %p", ptr,
                    SIZE_TEXT(address - span->address), pointer_to(span));
    }
    return SNUG_OK;
}

/* A forked child's blocks belong to its parent, so there is nothing to do with them. */
static COLD snug_status not_a_block(const void *ptr) {
    if (!ptr || snug_is_forked()) return SNUG_OK;
    for (int slot = 0; slot < DEVICE_SLOTS; slot++) {
        device *device = devices_started[slot];
        if (!device) continue;
        lock_acquire(&device->heap.lock);
        snug_status status = explain_address(&device->heap, ptr);
        lock_release(&device->heap.lock);
        TRY(status);
    }
    return FAIL(SNUG_ERROR_INVALID_POINTER, "%p was not allocated by snug", ptr);
}

/* `stream` is NULL for the block's own. Releases the lock. */
static COLD snug_status free_cold(device *device, span **link, void *const *stream) {
    session session;
    lanes *lanes = &device->heap.lanes;
    lane *owner;
    TRY(session_begin_locked(&session, device));
    snug_status status = stream ? heap_collect_lanes(&device->heap) : SNUG_OK;
    if (status == SNUG_OK)
        status = stream ? lanes_resolve_own(lanes, *stream, &owner)
                        : lanes_resolve_again(lanes, (*link)->lane, &owner);
    if (status == SNUG_OK) status = heap_free(&device->heap, link, owner);
    return session_end(&session, status);
}

WARM snug_status free_block(void *ptr, void *const *stream) {
    device *device;
    span **link = devices_lock_block(ptr, &device);
    if (UNLIKELY(!link)) return not_a_block(ptr);
    heap *heap = &device->heap;
    if (stream && (*link)->lane->pool)
        return devices_unlock(
            device, FAIL(SNUG_ERROR_INVALID_ARGUMENT, "a pool's block is freed on its own stream"));
    lane *owner = stream ? lanes_find_lasting(&heap->lanes, *stream) : (*link)->lane;
    if (UNLIKELY(!owner || owner->fence.foreign_context || !(*link)->lane->lasting ||
                 (*link)->uses))
        return free_cold(device, link, stream);
    heap_give(heap, heap_forget(heap, link), owner, heap->lanes.clock);
    lock_release(&heap->lock);
    return SNUG_OK;
}

snug_status snug_free(void *ptr) { return free_block(ptr, NULL); }

snug_status snug_free_async(void *ptr, void *stream) { return free_block(ptr, &stream); }

/* NULL names no device, so it stands for the legacy stream of each one that can reach the block. */
static snug_status record_in_session(device *device, span *block, void *stream) {
    lanes *lanes = &device->heap.lanes;
    lane *user;
    TRY(heap_collect_lanes(&device->heap));
    TRY(lanes_resolve(lanes, stream, &user));
    trace_event(RECORD_USE, device->heap.ordinal, user->number, block->address, 0);
    if (!block->lane->pool || user->fence.stream != block->lane->fence.stream)
        TRY(heap_record_use(block, user));
    for (uint64_t peers = stream_is_legacy(stream) ? device->peers : 0; peers; peers &= peers - 1) {
        TRY(lanes_of_peer(lanes, started_device(__builtin_ctzll(peers))->context, &user));
        TRY(heap_record_use(block, user));
    }
    return SNUG_OK;
}

snug_status snug_record_stream(void *ptr, void *stream) {
    session session;
    device *device;
    span **link = devices_lock_block(ptr, &device);
    if (!link) return not_a_block(ptr);
    TRY(session_begin_locked(&session, device));
    return session_end(&session, record_in_session(device, *link, stream));
}
