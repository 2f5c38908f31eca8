#include "process/overflow.h"

enum { STREAMS_PASSED_ON = 256 };

/* What the host heap must learn from the device's, read under the latter's lock. */
typedef struct {
    CUstream streams[STREAMS_PASSED_ON];
    size_t count;
    bool fence_every_stream;
} briefing;

static void write_briefing(const heap *heap, briefing *briefing) {
    briefing->count = 0;
    briefing->fence_every_stream = heap->lanes.fence_every_stream;
    for (const lane *lane = heap->lanes.all; lane && briefing->count < STREAMS_PASSED_ON;
         lane = lane->next)
        if (lane->lasting) briefing->streams[briefing->count++] = lane->fence.stream;
}

static snug_status allocate_on_host(request *request, const briefing *briefing, void *stream) {
    heap *heap = request->heap;
    if (briefing->fence_every_stream) lanes_fence_every_stream(&heap->lanes);
    for (size_t i = 0; i < briefing->count; i++)
        TRY(lanes_vouch(&heap->lanes, briefing->streams[i]));
    TRY(heap_collect_lanes(heap));
    TRY(lanes_resolve_own(&heap->lanes, stream, &request->lane));
    TRY(pressure_admit(request));
    return pressure_search(request);
}

static snug_status from_host(device *device, const request *original, void *stream,
                             forecast forecast, void **ptr) {
    heap *host = &device->host->heap;
    request request = {.heap = host,
                       .account = original->account,
                       .requested = original->requested,
                       .spares_headroom = true};
    briefing briefing;
    write_briefing(&device->heap, &briefing);
    lock_release(&device->heap.lock);
    lock_acquire(&host->lock);
    snug_status status = allocate_on_host(&request, &briefing, stream);
    if (status == SNUG_OK) {
        lifetimes_begin(host->lifetimes, request.block, forecast, true);
        *ptr = pointer_to(request.block);
    }
    uint64_t live = host->usage.live;
    lock_release(&host->lock);
    lock_acquire(&device->heap.lock);
    if (status != SNUG_OK) return status;

    if (!device->heap.overflowed_at)
        messages_log(LOG_ERROR,
                     "GPU %d is full; new blocks overflow to host memory, which is much slower",
                     device->heap.ordinal);
    /* The pressure lasts for as long as the blocks of both heaps would not fit the device. */
    if (!forecast.prefers_host || device->heap.usage.live + live > device->heap.capacity)
        device->heap.overflowed_at = libc.now_ns();
    device->heap.overflowing = true;
    return SNUG_OK;
}

static snug_status from_device(request *request, forecast forecast, void **ptr) {
    TRY(pressure_admit(request));
    TRY(pressure_search(request));
    lifetimes_begin(request->heap->lifetimes, request->block, forecast, false);
    *ptr = pointer_to(request->block);
    return SNUG_OK;
}

static snug_status measure_capacity(heap *heap, const account *account) {
    room room;
    TRY(budget_room(&heap->budget, &heap->backing, &room));
    heap->capacity = min_of(heap->backing.held.current + room.polite, account->limit);
    return SNUG_OK;
}

static snug_status try_both(device *device, request *request, void *stream, void **ptr) {
    heap *heap = &device->heap;
    forecast forecast = {.key = UNTRACKED};
    if (heap->overflowing && request->requested < LARGEST_SPAN)
        forecast = lifetimes_forecast(heap->lifetimes, request->requested, heap->capacity,
                                      heap->usage.live);
    if (forecast.prefers_host) UNLESS_SHORT(from_host(device, request, stream, forecast, ptr));
    request->spares_headroom = true;
    UNLESS_SHORT(from_device(request, forecast, ptr));
    TRY(measure_capacity(heap, &heap->accounts[request->account]));
    if (!forecast.prefers_host) UNLESS_SHORT(from_host(device, request, stream, forecast, ptr));
    request->spares_headroom = false;
    return from_device(request, forecast, ptr);
}

snug_status overflow_allocate(device *device, request *request, void *stream, void **ptr) {
    lane_hold(request->lane);
    device->heap.overflow_calls++;
    snug_status status = try_both(device, request, stream, ptr);
    device->heap.overflow_calls--;
    lane_drop(request->lane);
    return status;
}
