#include "order/lanes.h"

#include <stdatomic.h>

/* Unlike pthread_self, never given to a second thread. */
static uint64_t this_thread(void) {
    static atomic_uint_fast64_t threads;
    static _Thread_local uint64_t number;
    if (!number) number = atomic_fetch_add(&threads, 1) + 1;
    return number;
}

static snug_status create(lanes *lanes, CUstream stream, bool lasting, lane **created) {
    CUcontext context = lanes->context;
    if ((uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD && driver.cuStreamGetCtx)
        TRY(CUDA(cuStreamGetCtx, stream, &context));
    lane *fresh, **bucket = &lanes->buckets[lanes_bucket(stream)];
    TRY(NEW(fresh, 1));
    fresh->lasting = lasting;
    fresh->number = lanes->created++;
    fresh->fence.stream = stream;
    fresh->fence.foreign_context = context == lanes->context ? NULL : context;
    fresh->next_in_bucket = *bucket;
    *bucket = fresh;
    LIST_PUSH(&lanes->all, fresh);
    lanes->count++;
    if (lasting && lanes->fence_every_stream) lanes->all_passed = 0;
    *created = fresh;
    return SNUG_OK;
}

snug_status lanes_start(lanes *lanes, CUcontext context) {
    lanes->clock = 1;
    lanes->context = context;
    lanes->all_passed = lanes->fence_every_stream ? 0 : UINT64_MAX;
    lanes->shared.lasting = true;
    return create(lanes, CU_STREAM_LEGACY, true, &lanes->legacy);
}

snug_status lanes_resolve(lanes *lanes, CUstream stream, lane **found) {
    if ((*found = lanes_find_lasting(lanes, stream))) return SNUG_OK;
    TRY(fence_check_not_capturing(stream)); /* asking for the identity would ruin a capture */
    unsigned long long identity = 0;
    if (driver.cuStreamGetId) TRY(CUDA(cuStreamGetId, stream, &identity));
    uint64_t thread = stream == CU_STREAM_PER_THREAD ? this_thread() : 0;
    for (lane *lane = lanes->buckets[lanes_bucket(stream)]; lane; lane = lane->next_in_bucket)
        if (lane->fence.stream == stream && lane->identity == identity && lane->thread == thread) {
            *found = lane;
            return driver.cuStreamGetId ? SNUG_OK : fence_inherit(&lane->fence);
        }
    TRY(create(lanes, stream, false, found));
    (*found)->identity = identity;
    (*found)->thread = thread;
    return SNUG_OK;
}

snug_status lanes_resolve_own(lanes *lanes, CUstream stream, lane **found) {
    TRY(lanes_resolve(lanes, stream, found));
    if (!(*found)->fence.foreign_context) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                "stream %p does not belong to the primary context of the block's device",
                (void *)stream);
}

snug_status lanes_resolve_again(lanes *lanes, lane *earlier, lane **found) {
    *found = earlier;
    if (earlier->lasting) return SNUG_OK;
    if (earlier->thread && earlier->thread != this_thread()) {
        /* Another thread's default stream has no name here, but the legacy stream waits for it. */
        *found = lanes->legacy;
        return SNUG_OK;
    }
    TRY(lanes_resolve(lanes, earlier->fence.stream, found));
    if (*found == earlier || (*found)->lasting) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                "stream %p was destroyed before its block was freed: free the block first, or "
                "with snug_free_async on a stream that exists",
                (void *)earlier->fence.stream);
}

snug_status lanes_vouch(lanes *lanes, CUstream stream) {
    lane *created;
    if (stream == CU_STREAM_PER_THREAD)
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                    "a per-thread default stream ends with its thread");
    if (lanes_find_lasting(lanes, stream)) return SNUG_OK;
    return create(lanes, stream, true, &created);
}

snug_status lanes_of_peer(lanes *lanes, CUcontext peer, lane **found) {
    for (*found = lanes->buckets[lanes_bucket(CU_STREAM_LEGACY)]; *found;
         *found = (*found)->next_in_bucket)
        if ((*found)->fence.stream == CU_STREAM_LEGACY && (*found)->fence.foreign_context == peer)
            return SNUG_OK;
    TRY(create(lanes, CU_STREAM_LEGACY, true, found));
    (*found)->fence.foreign_context = peer;
    return SNUG_OK;
}

void lanes_fence_every_stream(lanes *lanes) {
    if (!lanes->fence_every_stream) lanes->all_passed = 0;
    lanes->fence_every_stream = true;
}

static bool holds_up_memory(const lanes *lanes, const lane *lane) {
    return lane_has_free(lane) || lane->first_awaited ||
           (lane->lasting && lanes->fence_every_stream);
}

snug_status lanes_mark(lanes *lanes, const lane *owner) {
    for (lane *lane = lanes->all; lane; lane = lane->next) {
        bool needed =
            owner ? lane == owner || lanes->fence_every_stream : holds_up_memory(lanes, lane);
        if (!needed || !lane->lasting) continue;
        snug_status status = fence_mark(&lane->fence, &lanes->clock);
        if (status != SNUG_ERROR_CAPTURE) TRY(status);
    }
    return SNUG_OK;
}

snug_status lanes_poll(lanes *lanes) {
    uint64_t all_passed = UINT64_MAX;
    for (lane *lane = lanes->all; lane; lane = lane->next) {
        TRY(fence_poll(&lane->fence));
        if (lane->lasting && lanes->fence_every_stream)
            all_passed = min_of(all_passed, lane->fence.passed);
    }
    lanes->all_passed = all_passed;
    return SNUG_OK;
}

bool lanes_outstanding(const lanes *lanes, uint64_t stamp) {
    for (const lane *lane = lanes->all; lane; lane = lane->next)
        if (lane->fence.passed < min_of(lane->fence.marked, stamp) && holds_up_memory(lanes, lane))
            return true;
    return false;
}

void lanes_collect(lanes *lanes) {
    for (size_t bucket = 0; bucket < LANE_BUCKETS; bucket++)
        for (lane **link = &lanes->buckets[bucket]; *link;) {
            lane *lane = *link;
            if (lane->lasting || lane->references || lane_has_free(lane)) {
                link = &lane->next_in_bucket;
                continue;
            }
            *link = lane->next_in_bucket;
            LIST_REMOVE(&lanes->all, lane);
            lanes->count--;
            fence_destroy(&lane->fence);
            libc.free(lane);
        }
    lanes->count_after_collection = lanes->count;
}
