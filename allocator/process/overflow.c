#include "process/overflow.h"

#include "heap/frees.h"

enum { STREAMS_PASSED_ON = 256 };

/* What the host heap must learn from the device's, read under the latter's lock. */
typedef struct {
    CUstream lasting[STREAMS_PASSED_ON];
    size_t count;
    bool fence_every_stream;
} stream_rules;

static void read_rules(const heap *heap, stream_rules *rules) {
    rules->count = 0;
    rules->fence_every_stream = heap->lanes.fence_every_stream;
    for (const lane *lane = heap->lanes.all; lane && rules->count < STREAMS_PASSED_ON;
         lane = lane->next)
        if (lane->lasting) rules->lasting[rules->count++] = lane->fence.stream;
}

static snug_status serve_on_host_unlocking(request *request, const stream_rules *rules,
                                           void *stream) {
    heap *heap = request->heap;
    if (rules->fence_every_stream) lanes_fence_every_stream(&heap->lanes);
    for (size_t i = 0; i < rules->count; i++) TRY(lanes_vouch(&heap->lanes, rules->lasting[i]));
    TRY(frees_collect_lanes(heap));
    TRY(lanes_resolve_own(&heap->lanes, stream, &request->lane));
    return miss_admit(request) ? miss_serve_unlocking(request) : SNUG_OK;
}

static snug_status from_host_unlocking(device *device, const request *original, void *stream,
                                       forecast forecast, void **ptr) {
    heap *host = &device->host->heap;
    request request = device_request(device->host, original->account, original->requested);
    stream_rules rules;
    request.spares_headroom = true;
    read_rules(&device->heap, &rules);
    lock_release(&device->heap.lock);
    lock_acquire(&host->lock);
    snug_status status = serve_on_host_unlocking(&request, &rules, stream);
    if (request.block) {
        lifetimes_begin(device->overflow.lifetimes, request.block, forecast, true);
        *ptr = pointer_to(request.block);
    }
    uint64_t live = host->usage.live;
    lock_release(&host->lock);
    lock_acquire(&device->heap.lock);
    if (!*ptr) return status;

    if (!device->overflow.last_at)
        messages_log(LOG_ERROR,
                     "GPU %d is full; new blocks overflow to host memory, which is much slower",
                     device->heap.ordinal);
    /* The pressure lasts for as long as the blocks of both heaps would not fit the device. */
    if (!forecast.prefers_host || device->heap.usage.live + live > device->overflow.capacity)
        device->overflow.last_at = libc.now_ns();
    heap_set_detour(&device->heap, DETOUR_OVERFLOWING, true);
    return SNUG_OK;
}

static snug_status from_device_unlocking(device *device, request *request, forecast forecast,
                                         void **ptr) {
    if (miss_admit(request)) TRY(miss_serve_unlocking(request));
    if (!request->block) return SNUG_OK;
    lifetimes_begin(device->overflow.lifetimes, request->block, forecast, false);
    *ptr = pointer_to(request->block);
    return SNUG_OK;
}

static snug_status measure_capacity(device *device, snug_account account) {
    const heap *heap = &device->heap;
    room room;
    TRY(budget_room(heap, &heap->backing.own, &room));
    device->overflow.capacity =
        min_of(heap->backing.held.current + room.outside_headroom, heap->accounts[account].limit);
    return SNUG_OK;
}

/* The host comes before the device's headroom, and for some blocks before the device altogether. */
static snug_status try_both_unlocking(device *device, request *request, void *stream, void **ptr) {
    heap *heap = &device->heap;
    forecast forecast = {.key = UNTRACKED};
    if (heap->detours & DETOUR_OVERFLOWING && request->requested < LARGEST_SPAN)
        forecast = lifetimes_forecast(device->overflow.lifetimes, request->requested,
                                      device->overflow.capacity, heap->usage.live);
    if (forecast.prefers_host) TRY(from_host_unlocking(device, request, stream, forecast, ptr));
    request->spares_headroom = true;
    if (!*ptr) TRY(from_device_unlocking(device, request, forecast, ptr));
    if (*ptr) return SNUG_OK;
    TRY(measure_capacity(device, request->account));
    if (!forecast.prefers_host) TRY(from_host_unlocking(device, request, stream, forecast, ptr));
    request->spares_headroom = false;
    return *ptr ? SNUG_OK : from_device_unlocking(device, request, forecast, ptr);
}

snug_status overflow_allocate_unlocking(device *device, request *request, void *stream,
                                        void **ptr) {
    lane_hold(request->lane);
    device->overflow.calls++;
    snug_status status = try_both_unlocking(device, request, stream, ptr);
    device->overflow.calls--;
    lane_drop(request->lane);
    return status;
}
