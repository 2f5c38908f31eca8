#include "process/overflow.h"

#include "heap/frees.h"
#include "process/moves.h"

#include <stdio.h>
#include <stdlib.h>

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

/* ---- What the user is told ---- */

/* The bytes of the blocks that kernels have had to use on the host. Exit handlers take no lock. */
static _Atomic uint64_t placed_on_host[MAX_DEVICES];

static void report_at_exit(void) {
    for (int ordinal = 0; ordinal < MAX_DEVICES && !snug_is_forked(); ordinal++) {
        moves_figures moved = moves_read_figures(ordinal);
        char cost[64] = "", moves[192] = "";
        if (!moved.bytes_out && !placed_on_host[ordinal]) continue;
        if (moved.seconds_waited >= 0)
            snprintf(cost, sizeof cost, ", for which it waited about %.0f ms",
                     moved.seconds_waited * 1000);
        if (moved.bytes_out)
            snprintf(moves, sizeof moves,
                     "%s of saved activations went to the host in %llu step%s%s; ",
                     SIZE_TEXT(moved.bytes_out), (unsigned long long)moved.steps,
                     moved.steps == 1 ? "" : "s", cost);
        messages_log(LOG_ERROR,
                     "GPU %d overflowed: %s%s were allocated on the host, where kernels run at the "
                     "speed of the link",
                     ordinal, moves, SIZE_TEXT(placed_on_host[ordinal]));
    }
}

/* The device's lock is held. */
static void note_pressure(device *device, bool renews) {
    static atomic_bool reports;
    if (!device->overflow.last_at)
        messages_log(
            LOG_ERROR,
            "GPU %d is full; blocks overflow to host memory, which is slower. A batch-size "
            "finder sees no error here, and so chooses a batch that spills",
            device->heap.ordinal);
    if (!atomic_exchange(&reports, true)) (void)atexit(report_at_exit);
    if (renews) device->overflow.last_at = libc.now_ns();
    heap_set_detour(&device->heap, DETOUR_OVERFLOWING, true);
}

void overflow_note_pressure(device *device) {
    lock_acquire(&device->heap.lock);
    note_pressure(device, true);
    lock_release(&device->heap.lock);
}

/* ---- Placing a block ---- */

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

    /* The pressure lasts for as long as the blocks of both heaps would not fit the device. */
    note_pressure(device, !forecast.prefers_host ||
                              device->heap.usage.live + live > device->overflow.capacity);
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

snug_status overflow_measure_capacity(device *device, snug_account account) {
    const heap *heap = &device->heap;
    room room;
    TRY(budget_room(heap, &heap->backing.own, &room));
    device->overflow.capacity =
        min_of(heap->backing.held.current + room.outside_headroom, heap->accounts[account].limit);
    return SNUG_OK;
}

static snug_status spill_unlocking(device *device, const request *request, void *stream,
                                   forecast forecast, void **ptr) {
    TRY(from_host_unlocking(device, request, stream, forecast, ptr));
    if (*ptr) placed_on_host[device->heap.ordinal] += request->requested;
    return SNUG_OK;
}

/* Saved activations make way for the block, for as long as there are any that can. */
static snug_status displace_unlocking(device *device, request *request, forecast forecast,
                                      void **ptr) {
    moves_make_room_unlocking(device, request, false);
    do {
        TRY(from_device_unlocking(device, request, forecast, ptr));
        if (*ptr) return SNUG_OK;
        TRY(overflow_measure_capacity(device, request->account));
    } while (moves_make_room_unlocking(device, request, true));
    return SNUG_OK;
}

/* The host comes before the device's headroom, and for some blocks before the device altogether. */
static snug_status try_both_unlocking(device *device, request *request, void *stream, void **ptr) {
    heap *heap = &device->heap;
    forecast forecast = {.key = UNTRACKED};
    if (heap->detours & DETOUR_OVERFLOWING && request->requested < LARGEST_SPAN &&
        !moves_are_helping(device))
        forecast = lifetimes_forecast(device->overflow.lifetimes, request->requested,
                                      device->overflow.capacity, heap->usage.live);
    if (forecast.prefers_host && moves_make_room_unlocking(device, request, true))
        forecast.prefers_host = false;
    if (forecast.prefers_host) TRY(spill_unlocking(device, request, stream, forecast, ptr));
    request->spares_headroom = true;
    if (!*ptr) TRY(displace_unlocking(device, request, forecast, ptr));
    if (*ptr) return SNUG_OK;
    if (!forecast.prefers_host) TRY(spill_unlocking(device, request, stream, forecast, ptr));
    request->spares_headroom = false;
    return *ptr ? SNUG_OK : from_device_unlocking(device, request, forecast, ptr);
}

snug_status overflow_place_unlocking(device *device, request *request, void *stream, bool on_host,
                                     void **ptr) {
    const forecast none = {.key = UNTRACKED};
    if (on_host) return from_host_unlocking(device, request, stream, none, ptr);
    request->spares_headroom = true;
    TRY(lanes_resolve_own(&device->heap.lanes, stream, &request->lane));
    return from_device_unlocking(device, request, none, ptr);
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
