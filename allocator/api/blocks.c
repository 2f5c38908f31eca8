/* The calls on blocks. Each has a warm path that takes one lock and calls nothing. */
#include "heap/frees.h"
#include "insight/trace.h"
#include "policy/headroom.h"
#include "process/failure.h"
#include "process/overflow.h"

WARM device *started_device(int ordinal) {
    if ((unsigned)ordinal >= MAX_DEVICES) return NULL;
    return atomic_load_explicit(&devices_started[ordinal], memory_order_acquire);
}

/* To a framework, the legacy stream is that of the current context. A C program is taken to mean
 * the primary one's, which saves the question, until a miss has seen it use another. */
WARM bool is_in_other_context(const heap *heap, const lane *lane, snug_account account) {
    CUcontext current = NULL;
    if (lane != heap->lanes.legacy || !(account || heap->lanes.has_other_contexts)) return false;
    driver.cuCtxGetCurrent(&current);
    return current != heap->lanes.context && !devices_is_usual_context(current);
}

WARM void *alloc_warm(snug_account which, size_t size, int ordinal, void *stream) {
    device *device = started_device(ordinal);
    if (UNLIKELY(!device || size - 1 >= LARGEST_SPAN)) return NULL;
    heap *heap = &device->heap;
    const account *account = &heap->accounts[which];
    uint64_t rounded = heap_block_size(size);
    unsigned band = band_of(rounded);
    void *ptr = NULL;
    lock_acquire(&heap->lock);
    lane *lane = lanes_find_lasting(&heap->lanes, stream);
    if (LIKELY(lane && heap_is_stocked(heap) && !heap->detours && account->used &&
               (!which || account_allows(account, rounded)) &&
               !is_in_other_context(heap, lane, which))) {
        span *source = heap_find(heap, lane, heap->zone_of_band[band], rounded);
        if (LIKELY(source)) ptr = pointer_to(heap_take(heap, source, size, which));
    }
    lock_release(&heap->lock);
    return ptr;
}

static snug_status do_upkeep(device *device) {
    heap *heap = &device->heap;
    if (heap->detours & DETOUR_UPKEEP) TRY(lanes_mark(&heap->lanes));
    heap_set_detour(heap, DETOUR_UPKEEP, false);
    timeline_note(&device->timeline, heap->usage.allocated);
    TRY(headroom_tend(&device->budget, heap));
    return frees_collect_lanes(heap);
}

/* `*ptr` stays NULL if memory has run out. */
static snug_status alloc_unlocking(device *device, request *request, void *stream, void **ptr) {
    TRY(do_upkeep(device));
    TRY(lanes_resolve_own(&device->heap.lanes, stream, &request->lane));
    TRY(frees_fence_late(&device->heap, request->lane));
    if (device->host) return overflow_allocate_unlocking(device, request, stream, ptr);
    if (miss_admit(request)) TRY(miss_serve_unlocking(request));
    if (request->block) *ptr = pointer_to(request->block);
    return SNUG_OK;
}

static COLD snug_status alloc_cold(snug_account account, void **ptr, size_t size, int ordinal,
                                   void *stream) {
    session session;
    device *device;
    if (!ptr)
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT, "snug_alloc was given no place for the pointer");
    if (!size) return devices_find(ordinal, &device);
    devices_check_before_growth();
    TRY(session_begin_awake(&session, ordinal));
    request request = device_request(session.device, account, size);
    snug_status status = alloc_unlocking(session.device, &request, stream, ptr);
    return status == SNUG_OK && !*ptr ? failure_end_session(&session, &request)
                                      : session_end(&session, status);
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
        if (address < region->base || address >= region->base + region->size ||
            region->edge.after == &region->edge)
            continue;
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
static COLD snug_status free_cold(device *device, span **link, void *const *stream,
                                  bool despite_capture) {
    session session;
    lanes *lanes = &device->heap.lanes;
    lane *owner;
    TRY(session_begin_locked(&session, device));
    snug_status status = stream ? frees_collect_lanes(&device->heap) : SNUG_OK;
    if (status == SNUG_OK)
        status = stream ? lanes_resolve_own(lanes, *stream, &owner)
                        : lanes_resolve_again(lanes, (*link)->lane, &owner);
    if (status == SNUG_OK) status = frees_free(&device->heap, link, owner);
    if (status != SNUG_ERROR_CAPTURE || !despite_capture) return session_end(&session, status);
    frees_free_unfenced(&device->heap, link);
    return session_end(&session, SNUG_OK);
}

WARM snug_status free_block(void *ptr, void *const *stream, bool despite_capture) {
    device *device;
    span **link = devices_lock_block(ptr, &device);
    if (UNLIKELY(!link)) return not_a_block(ptr);
    heap *heap = &device->heap;
    const span *block = *link;
    if (stream && block->lane->pool)
        return devices_unlock(
            device, FAIL(SNUG_ERROR_INVALID_ARGUMENT, "a pool's block is freed on its own stream"));
    lane *owner = stream ? lanes_find_lasting(&heap->lanes, *stream) : block->lane;
    if (UNLIKELY(!owner || owner->fence.foreign_context || !block->lane->lasting || block->uses ||
                 is_in_other_context(heap, owner, block->account)))
        return free_cold(device, link, stream, despite_capture);
    heap_give(heap, heap_forget(heap, link), owner, heap->lanes.clock);
    lock_release(&heap->lock);
    return SNUG_OK;
}

snug_status snug_free(void *ptr) { return free_block(ptr, NULL, false); }

snug_status snug_free_async(void *ptr, void *stream) { return free_block(ptr, &stream, false); }

snug_status snug_free_eventually(void *ptr) { return free_block(ptr, NULL, true); }

snug_status snug_free_uncached(void *ptr) {
    snug_range block;
    if (snug_describe(ptr, &block) != SNUG_OK) return not_a_block(ptr);
    TRY(snug_free_eventually(ptr));
    return snug_empty_cache(block.device);
}

/* NULL names no device, so it stands for the legacy stream of each one that can reach the block. */
static snug_status record_in_session(device *device, span *block, void *stream) {
    lanes *lanes = &device->heap.lanes;
    lane *user;
    TRY(frees_collect_lanes(&device->heap));
    TRY(lanes_resolve(lanes, stream, &user));
    TRY(frees_fence_late(&device->heap, user));
    trace_event(RECORD_USE, device->heap.ordinal, user->number, block->address, 0);
    if (!block->lane->pool || user->fence.stream != block->lane->fence.stream)
        TRY(frees_record_use(block, user));
    for (uint64_t peers = stream_is_legacy(stream) ? device->peers : 0; peers; peers &= peers - 1) {
        TRY(lanes_of_peer(lanes, started_device(__builtin_ctzll(peers))->context, &user));
        TRY(frees_record_use(block, user));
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
