/* The calls on private pools. */
#include "heap/frees.h"
#include "heap/tiling.h"
#include "policy/miss.h"
#include "policy/reclaim.h"
#include "policy/release.h"
#include "process/failure.h"

#include <inttypes.h>

static snug_status find_in_use(heap *heap, snug_pool_id id, pool **found) {
    *found = pool_find(heap, id);
    if (*found && (*found)->references) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                "memory pool (%" PRIu64 ", %" PRIu64 ") is not in use on GPU %d", id.first,
                id.second, heap->ordinal);
}

snug_status snug_pool_retain(int ordinal, snug_pool_id id, const snug_pool_source *source) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    return devices_unlock(device, pool_retain(&device->heap, id, source));
}

snug_status snug_pool_release(int ordinal, snug_pool_id id) {
    device *device;
    pool *pool;
    TRY(devices_lock(ordinal, &device));
    snug_status status = find_in_use(&device->heap, id, &pool);
    if (status == SNUG_OK) pool_release(&device->heap, pool);
    return devices_unlock(device, status);
}

snug_status snug_pool_references(int ordinal, snug_pool_id id, int *count) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    const pool *pool = pool_find(&device->heap, id);
    *count = pool ? pool->references : 0;
    return devices_unlock(device, SNUG_OK);
}

static snug_status begin_unlocking(heap *heap, void *stream) {
    reclaim_await_others_unlocking(heap);
    /* A captured stream cannot be marked, so what was freed before would never settle. */
    TRY(lanes_mark(&heap->lanes));
    lane *captured = lanes_find_lasting(&heap->lanes, stream);
    if (captured && captured != heap->lanes.legacy) captured->captured = true;
    heap->pools.captures++;
    return SNUG_OK;
}

snug_status snug_pool_begin(int ordinal, void *stream) {
    session session;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, begin_unlocking(&session.device->heap, stream));
}

snug_status snug_pool_end(int ordinal) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    device->heap.pools.captures -= device->heap.pools.captures > 0;
    device->heap.pools.last_ended_at = device->heap.usage.allocated;
    return devices_unlock(device, SNUG_OK);
}

static snug_status take_at(request *request, uint64_t address) {
    for (zone zone = 0; zone < ZONES; zone++)
        INDEX_EACH (each, &request->lane->free[zone], request->size) {
            if (address < each->address || address + request->size > span_end(each)) continue;
            TRY(tiling_stock(request->heap));
            span *marker = tiling_set_marker(request->heap, each, address);
            snug_status status = request_take(request, each);
            tiling_remove_marker(request->heap, marker);
            return status;
        }
    return FAIL(SNUG_ERROR_INVALID_POINTER, "the pool has no free block at %#" PRIx64, address);
}

static snug_status allocate_unlocking(request *request, snug_pool_mode mode, uint64_t address) {
    if (!miss_admit(request)) return SNUG_OK;
    if (mode != SNUG_POOL_AT) TRY(miss_take_cached(request));
    if (request->block) return SNUG_OK;
    TRY(frees_settle(request->heap));
    if (mode == SNUG_POOL_AT) return take_at(request, address);
    if (mode == SNUG_POOL_CACHED) return miss_take_cached(request);
    request->never_waits = fence_check_not_capturing(request->lane->fence.stream) != SNUG_OK;
    return miss_serve_unlocking(request);
}

static snug_status allocate_in_pool_unlocking(request *request, uint64_t address, void *stream,
                                              snug_pool_id id, snug_pool_mode mode) {
    pool *pool;
    TRY(find_in_use(request->heap, id, &pool));
    TRY(pool_lane(pool, stream, &request->lane));
    request->takes_whole_segment = pool->is_unsplit |= mode == SNUG_POOL_GROW_WHOLE;
    pool->references++; /* so that the pool outlasts the times when the lock is left */
    snug_status status = allocate_unlocking(request, mode, address);
    if (!--pool->references) pool->released_at = request->heap->lanes.clock;
    return status;
}

snug_status snug_pool_alloc(snug_account account, void **ptr, size_t size, int ordinal,
                            void *stream, snug_pool_id id, snug_pool_mode mode) {
    session session;
    if (mode != SNUG_POOL_AT) *ptr = NULL;
    if (!size) return SNUG_OK;
    devices_check_before_growth();
    TRY(session_begin_awake(&session, ordinal));
    request request = device_request(session.device, account, size);
    snug_status status = allocate_in_pool_unlocking(&request, (uintptr_t)*ptr, stream, id, mode);
    if (request.block) *ptr = pointer_to(request.block);
    if (status != SNUG_OK || request.block) return session_end(&session, status);
    if (mode != SNUG_POOL_CACHED) return failure_end_session(&session, &request);
    return session_end(&session, FAIL(SNUG_ERROR_OUT_OF_MEMORY, "the pool has no free block of %s",
                                      SIZE_TEXT(size)));
}

snug_status snug_pool_empty(int ordinal, snug_pool_id id) {
    session session;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, reclaim_unlocking(&session.device->heap, &id));
}

snug_status snug_empty_cache(int ordinal) {
    session session;
    TRY(session_begin(&session, ordinal));
    heap *heap = &session.device->heap;
    snug_status status = reclaim_unlocking(heap, NULL);
    /* Trimming waits, which a capturing thread must not. */
    bool may_wait = !heap->pools.captures;
    if (status == SNUG_OK)
        status = may_wait ? release_trim_unlocking(heap, &session.device->budget, 0)
                          : release_unused(heap, 0, UINT64_MAX);
    TRY(session_end(&session, status));
    return may_wait ? devices_trim_host(session.device) : SNUG_OK;
}
