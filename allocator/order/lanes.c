#include "order/lanes.h"

#include <stdatomic.h>

/* Unlike pthread_self, never given to a second thread. */
static uint64_t this_thread(void) {
    static atomic_uint_fast64_t threads;
    static _Thread_local uint64_t number;
    if (!number) number = atomic_fetch_add(&threads, 1) + 1;
    return number;
}

/* Where a stream is, as the driver knows it. */
typedef struct {
    CUcontext context;
    bool is_further; /* the context is on the heap's device, but not its primary one */
} origin;

static snug_status origin_of(const lanes *lanes, CUstream stream, origin *found) {
    CUcontext context = stream_is_implicit(stream) ? driver_callers_context() : NULL;
    CUdevice device;
    *found = (origin){.context = lanes->context};
    if (!stream_is_implicit(stream) && driver.cuStreamGetCtx)
        TRY(CUDA(cuStreamGetCtx, stream, &context));
    if (!context || context == lanes->context) return SNUG_OK;
    TRY(driver_push(context));
    snug_status status = CUDA(cuCtxGetDevice, &device);
    driver_pop(context);
    TRY(status);
    /* The caller has named the heap's device, so another one's context says nothing of NULL. */
    if (device == lanes->device || !stream_is_implicit(stream))
        *found = (origin){context, device == lanes->device};
    return SNUG_OK;
}

static snug_status add_relay(lane *lane) {
    CUgreenCtx green = NULL;
    TRY(driver_push(lane->fence.foreign_context));
    lane->green = driver.cuStreamGetGreenCtx &&
                  !driver.cuStreamGetGreenCtx(lane->fence.stream, &green) && green;
    driver_pop(lane->fence.foreign_context);
    return CUDA(cuStreamCreate, &lane->fence.relay, CU_STREAM_NON_BLOCKING);
}

static snug_status create(lanes *lanes, CUstream stream, origin origin, bool lasting,
                          lane **created) {
    lane *fresh, **bucket = &lanes->buckets[lanes_bucket(stream)];
    TRY(NEW(fresh, 1));
    fresh->lasting = lasting;
    fresh->fence.stream = stream;
    fresh->fence.foreign_context = origin.context == lanes->context ? NULL : origin.context;
    snug_status status = origin.is_further ? add_relay(fresh) : SNUG_OK;
    if (status != SNUG_OK) {
        libc.free(fresh);
        return status;
    }
    fresh->number = lanes->created++;
    fresh->next_in_bucket = *bucket;
    *bucket = fresh;
    LIST_PUSH(&lanes->all, fresh);
    lanes->count++;
    if (lasting && lanes->fence_every_stream) lanes->all_passed = 0;
    *created = fresh;
    return SNUG_OK;
}

snug_status lanes_start(lanes *lanes, CUdevice device, CUcontext context) {
    lanes->clock = 1;
    lanes->device = device;
    lanes->context = context;
    lanes->all_passed = lanes->fence_every_stream ? 0 : UINT64_MAX;
    lanes->common.lasting = true;
    return create(lanes, CU_STREAM_LEGACY, (origin){.context = context}, true, &lanes->legacy);
}

static snug_status identify(CUstream stream, unsigned long long *identity) {
    TRY(fence_check_not_capturing(stream)); /* asking for the identity would ruin a capture */
    return driver.cuStreamGetId ? CUDA(cuStreamGetId, stream, identity) : SNUG_OK;
}

/* `further` is the context of an implicit stream, unless that is the primary one. */
static snug_status resolve_transient(lanes *lanes, CUstream stream, CUcontext further,
                                     lane **found) {
    unsigned long long identity = 0;
    TRY(driver_push(further));
    snug_status status = identify(stream, &identity);
    driver_pop(further);
    TRY(status);
    uint64_t thread = stream == CU_STREAM_PER_THREAD ? this_thread() : 0;
    for (lane *lane = lanes->buckets[lanes_bucket(stream)]; lane; lane = lane->next_in_bucket)
        if (lane->fence.stream == stream && lane->identity == identity && lane->thread == thread &&
            (!stream_is_implicit(stream) || lane->fence.foreign_context == further)) {
            *found = lane;
            if (lane_owes_mark(lane)) TRY(fence_mark(&lane->fence, &lanes->clock));
            return driver.cuStreamGetId || further ? SNUG_OK : fence_inherit(&lane->fence);
        }
    origin origin;
    TRY(origin_of(lanes, stream, &origin));
    TRY(create(lanes, stream, origin, false, found));
    (*found)->identity = identity;
    (*found)->thread = thread;
    return SNUG_OK;
}

snug_status lanes_resolve(lanes *lanes, CUstream stream, lane **found) {
    origin origin = {0};
    if (stream_is_implicit(stream)) TRY(origin_of(lanes, stream, &origin));
    if (origin.is_further) {
        lanes->has_other_contexts = true;
        return resolve_transient(lanes, stream ? stream : CU_STREAM_LEGACY, origin.context, found);
    }
    *found = lanes_find_lasting(lanes, stream);
    return *found ? SNUG_OK : resolve_transient(lanes, stream, NULL, found);
}

snug_status lanes_resolve_own(lanes *lanes, CUstream stream, lane **found) {
    TRY(lanes_resolve(lanes, stream, found));
    if (!(*found)->fence.foreign_context || (*found)->fence.relay) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_ARGUMENT, "stream %p does not belong to the block's device",
                (void *)stream);
}

snug_status lanes_resolve_again(lanes *lanes, lane *earlier, lane **found) {
    *found = earlier;
    if (earlier->lasting && earlier != lanes->legacy) return SNUG_OK;
    if (earlier->thread && earlier->thread != this_thread()) {
        /* Another thread's default stream has no name here, but the legacy stream waits for it. */
        *found = lanes->legacy;
        return SNUG_OK;
    }
    TRY(lanes_resolve(lanes, earlier->fence.stream, found));
    if (*found == earlier || (*found)->lasting || stream_is_implicit(earlier->fence.stream))
        return SNUG_OK;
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
    origin origin;
    TRY(origin_of(lanes, stream, &origin));
    /* The stream of a further context ends with that context, whatever its owner intends. */
    return origin.is_further ? SNUG_OK : create(lanes, stream, origin, true, &created);
}

snug_status lanes_of_peer(lanes *lanes, CUcontext peer, lane **found) {
    for (*found = lanes->buckets[lanes_bucket(CU_STREAM_LEGACY)]; *found;
         *found = (*found)->next_in_bucket)
        if ((*found)->fence.stream == CU_STREAM_LEGACY && (*found)->fence.foreign_context == peer)
            return SNUG_OK;
    return create(lanes, CU_STREAM_LEGACY, (origin){.context = peer}, true, found);
}

void lanes_fence_every_stream(lanes *lanes) {
    if (!lanes->fence_every_stream) lanes->all_passed = 0;
    lanes->fence_every_stream = true;
}

static bool holds_up_memory(const lanes *lanes, const lane *lane) {
    return lane_has_free(lane) || lane->first_awaited || lane->left_alias_at > lane->fence.passed ||
           (lane->lasting && lanes->fence_every_stream);
}

/* A transient lane was marked at each free. */
static snug_status mark_if_needed(lanes *lanes, lane *lane, bool is_needed) {
    if (!lane->lasting || !is_needed) return SNUG_OK;
    snug_status status = fence_mark(&lane->fence, &lanes->clock);
    return status == SNUG_ERROR_CAPTURE ? SNUG_OK : status;
}

snug_status lanes_mark(lanes *lanes) {
    for (lane *lane = lanes->all; lane; lane = lane->next)
        TRY(mark_if_needed(lanes, lane, holds_up_memory(lanes, lane)));
    return SNUG_OK;
}

static void note_all_passed(lanes *lanes) {
    lanes->all_passed = UINT64_MAX;
    for (const lane *lane = lanes->all; lane && lanes->fence_every_stream; lane = lane->next)
        if (lane->lasting) lanes->all_passed = min_of(lanes->all_passed, lane->fence.passed);
}

snug_status lanes_poll(lanes *lanes) {
    for (lane *lane = lanes->all; lane; lane = lane->next) TRY(fence_poll(&lane->fence));
    note_all_passed(lanes);
    return SNUG_OK;
}

static snug_status catch_up(lanes *lanes, lane *lane, bool may_query) {
    TRY(fence_poll(&lane->fence));
    if (!lane->lasting || !holds_up_memory(lanes, lane)) return SNUG_OK;
    uint64_t now = lanes->clock;
    if (may_query && !lane->fence.count && driver.cuStreamQuery)
        TRY(fence_pass_if_idle(&lane->fence, &lanes->clock));
    return mark_if_needed(lanes, lane, lane->fence.passed < now);
}

snug_status lanes_catch_up(lanes *lanes, lane *own, size_t others) {
    if (!own->pool && own != &lanes->common) TRY(catch_up(lanes, own, true));
    for (size_t seen = 0; seen < lanes->count && others; seen++) {
        lane *lane = lanes->next_in_turn ? lanes->next_in_turn : lanes->all;
        lanes->next_in_turn = lane->next;
        if (lane == own || !(lane->fence.count || (lane->lasting && holds_up_memory(lanes, lane))))
            continue;
        TRY(catch_up(lanes, lane, !own->pool)); /* a pool may be growing within a capture */
        others--;
    }
    note_all_passed(lanes);
    return SNUG_OK;
}

bool lanes_outstanding(const lanes *lanes, uint64_t stamp) {
    for (const lane *lane = lanes->all; lane; lane = lane->next)
        if (lane->fence.passed < min_of(lane->fence.marked, stamp) && holds_up_memory(lanes, lane))
            return true;
    return false;
}

void lanes_destroy(lanes *lanes, lane *gone) {
    lane **link = &lanes->buckets[lanes_bucket(gone->fence.stream)];
    while (*link != gone) link = &(*link)->next_in_bucket;
    *link = gone->next_in_bucket;
    if (lanes->next_in_turn == gone) lanes->next_in_turn = gone->next;
    LIST_REMOVE(&lanes->all, gone);
    lanes->count--;
    fence_destroy(&gone->fence);
    libc.free(gone);
}
