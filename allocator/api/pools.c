/* The calls on private pools. */
#include "policy/placement.h"
#include "policy/pool.h"
#include "policy/pressure.h"
#include "process/devices.h"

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

static snug_status begin(heap *heap, void *stream) {
    pool_await_synchronization(heap);
    /* Once a stream is captured it cannot be marked, and what was freed before would never settle.
     */
    TRY(lanes_mark(&heap->lanes, NULL));
    lane *captured = lanes_find_lasting(&heap->lanes, stream);
    if (captured && captured != heap->lanes.legacy) captured->pinned = true;
    heap->begun_pools++;
    return SNUG_OK;
}

snug_status snug_pool_begin(int ordinal, void *stream) {
    session session;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, begin(&session.device->heap, stream));
}

snug_status snug_pool_end(int ordinal) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    device->heap.begun_pools -= device->heap.begun_pools > 0;
    return devices_unlock(device, SNUG_OK);
}

static snug_status take_cached(request *request, snug_pool_mode mode) {
    INDEX_EACH (each, &request->lane->free[zone_of(request->size)], request->size) {
        if (each->size < request->size) continue;
        if (mode == SNUG_POOL_GROW_WHOLE && is_segment(each->region))
            request->requested = request->size = each->size;
        return pressure_take(request, each);
    }
    return SNUG_ERROR_OUT_OF_MEMORY;
}

static snug_status take_at(request *request, uint64_t address) {
    for (zone zone = 0; zone < ZONES; zone++)
        INDEX_EACH (each, &request->lane->free[zone], request->size) {
            if (address < each->address || address + request->size > span_end(each)) continue;
            if (address > each->address) TRY(heap_cut(request->heap, each, address));
            snug_status status = pressure_take(request, each);
            if (status != SNUG_OK) heap_rejoin(request->heap, request->lane);
            return status;
        }
    return FAIL(SNUG_ERROR_INVALID_POINTER, "the pool has no free block at %#" PRIx64, address);
}

static bool can_reach(const heap *heap, const span *own, uint64_t size) {
    const span *after = own->after;
    bool shared = after->state == SPAN_FREE && after->lane == &heap->lanes.shared;
    if ((shared ? after->after : after)->state == SPAN_TOP)
        return own->address + size <= own->region->base + own->region->size;
    return shared && own->size + after->size >= size;
}

/* Lengthens a free span of the pool by the addresses after it, so that none of it is left over. */
static snug_status extend(request *request) {
    heap *heap = request->heap;
    span *longest = NULL, *addition;
    INDEX_EACH (each, &request->lane->free[zone_of(request->size)], 0) {
        if (can_reach(heap, each, request->size) && (!longest || each->size > longest->size))
            longest = each;
    }
    if (!longest) return SNUG_ERROR_OUT_OF_MEMORY;
    if (longest->after->state == SPAN_TOP)
        TRY(heap_raise_top(heap, &heap->lanes.shared, longest->region,
                           span_end(longest) + heap->backing.granule, &addition));
    uint64_t missing = request->size - longest->size;
    TRY(placement_ready(heap, longest->after, missing));
    TRY(span_reserve(&heap->spans, 1));
    addition = heap_carve(heap, longest->after, missing);
    addition->ready = missing;
    request->lane->pool->bytes += missing;
    return pressure_take(request, heap_give(heap, addition, request->lane, 0));
}

/* A graph runs on any stream at any time, so a pool takes only what has settled for all. */
static snug_status grow_from_heap(request *request) {
    lane *own = request->lane;
    UNLESS_SHORT(extend(request));
    request->lane = &request->heap->lanes.shared;
    TRY(pressure_search(request));
    request->block->lane = own;
    own->pool->bytes += request->size;
    return SNUG_OK;
}

static snug_status grow_from_source(request *request, snug_pool_mode mode) {
    span *added;
    snug_status status = pool_add_segment(request->heap, request->lane, request->size, &added);
    if (status == SNUG_ERROR_OUT_OF_MEMORY && !request->never_waits) {
        (void)pressure_trim(request->heap, 0);
        status = pool_add_segment(request->heap, request->lane, request->size, &added);
    }
    TRY(status);
    return take_cached(request, mode);
}

static snug_status allocate(request *request, snug_pool_mode mode, uint64_t address) {
    heap *heap = request->heap;
    TRY(pressure_admit(request));
    if (mode != SNUG_POOL_AT) UNLESS_SHORT(take_cached(request, mode));
    TRY(heap_settle(heap, NULL));
    if (mode == SNUG_POOL_AT) return take_at(request, address);
    UNLESS_SHORT(take_cached(request, mode));
    if (mode == SNUG_POOL_CACHED) return SNUG_ERROR_OUT_OF_MEMORY;
    request->never_waits = fence_check_not_capturing(request->lane->fence.stream) != SNUG_OK;
    return request->lane->pool->source.alloc ? grow_from_source(request, mode)
                                             : grow_from_heap(request);
}

static snug_status allocate_in_session(request *request, void **ptr, void *stream, snug_pool_id id,
                                       snug_pool_mode mode) {
    pool *pool;
    TRY(find_in_use(request->heap, id, &pool));
    TRY(pool_lane(pool, stream, &request->lane));
    pool->references++; /* the lock may be left */
    snug_status status = allocate(request, mode, (uintptr_t)*ptr);
    if (!--pool->references) pool->released_at = request->heap->lanes.clock;
    if (status == SNUG_OK) *ptr = pointer_to(request->block);
    return mode == SNUG_POOL_CACHED ? status : pressure_conclude(request, status);
}

snug_status snug_pool_alloc(snug_account account, void **ptr, size_t size, int ordinal,
                            void *stream, snug_pool_id id, snug_pool_mode mode) {
    session session;
    if (mode != SNUG_POOL_AT) *ptr = NULL;
    if (!size) return SNUG_OK;
    TRY(session_begin(&session, ordinal));
    request request = {.heap = &session.device->heap, .account = account, .requested = size};
    return session_end(&session, allocate_in_session(&request, ptr, stream, id, mode));
}

snug_status snug_empty_cache(int ordinal) {
    session session;
    TRY(session_begin(&session, ordinal));
    heap *heap = &session.device->heap;
    snug_status status = pool_reclaim(heap);
    /* Trimming waits, which a capturing thread must not. */
    if (status == SNUG_OK)
        status = heap->begun_pools ? idle_release(heap, 0, heap->budget.preallocated)
                                   : pressure_trim(heap, 0);
    bool may_wait = !heap->begun_pools;
    TRY(session_end(&session, status));
    return may_wait ? devices_trim_host(session.device) : SNUG_OK;
}
