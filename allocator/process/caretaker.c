#include "process/caretaker.h"

#include "insight/trace.h"
#include "platform/thread.h"
#include "policy/release.h"
#include "process/devices.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>

#define OVERFLOW_ENDS_NS 10000000000ULL
/* The most that is released before the program's own calls get a turn at the lock. */
#define BATCH_BYTES (32 * MIB)
enum { ROUND_NS = 200000000 };

static lock working;
static bool stopped;
static double idle_ns;

/* Notes the fence clock now and then. Gives its reading of at least `idle_ns` ago, or 0. */
static uint64_t stamp_of_long_ago(device *device, uint64_t now) {
    checkpoint *points = device->caretaker.checkpoints;
    if (!points[0].stamp || (double)(now - points[0].time_ns) >= idle_ns / (CHECKPOINTS - 2)) {
        for (size_t i = CHECKPOINTS - 1; i; i--) points[i] = points[i - 1];
        points[0] = (checkpoint){now, device->heap.lanes.clock++};
    }
    for (size_t i = 0; i < CHECKPOINTS; i++)
        if (points[i].stamp && (double)(now - points[i].time_ns) >= idle_ns) return points[i].stamp;
    return 0;
}

static bool has_spare_memory(const heap *heap) {
    return heap->backing.held.current >=
           max_of(heap->usage.live, heap->limits.preallocated) + heap_granule(heap);
}

/* For idle release this thread records nothing on the program's streams, where an event could land
 * in a capture. It asks whether they have finished and, in case they never have, lets the next
 * caller mark them. No caller comes to the host's heap once overflow has ended. */
static snug_status learn_progress(heap *heap, uint64_t stamp) {
    if (heap->backing.own.is_host) return lanes_mark(&heap->lanes);
    for (lane *lane = heap->lanes.all; lane && !heap->pools.captures; lane = lane->next) {
        if (!lane->lasting || lane->fence.marked >= stamp) continue;
        TRY(fence_pass_if_idle(&lane->fence, &heap->lanes.clock));
        if (lane->fence.marked < stamp) heap_set_detour(heap, DETOUR_UPKEEP, true);
    }
    return SNUG_OK;
}

static snug_status release_in_batches_unlocking(device *device, uint64_t unused_since) {
    heap *heap = &device->heap;
    uint64_t released = 0;
    TRY(learn_progress(heap, unused_since));
    while (has_spare_memory(heap)) {
        uint64_t held = heap->backing.held.current;
        TRY(release_unused(heap, unused_since, BATCH_BYTES));
        if (heap->backing.held.current == held) break;
        released += held - heap->backing.held.current;
        lock_release(&heap->lock);
        sched_yield();
        lock_acquire(&heap->lock);
    }
    if (!released) return SNUG_OK;
    budget_note_trim(&device->budget, heap);
    messages_log(LOG_INFO, "GPU %d: %s lay unused, and went back", heap->ordinal,
                 SIZE_TEXT(released));
    return SNUG_OK;
}

static void release_and_unlock(device *device, uint64_t unused_since) {
    session session;
    if (!unused_since || !has_spare_memory(&device->heap))
        lock_release(&device->heap.lock);
    else if (session_begin_locked(&session, device) == SNUG_OK)
        session_end(&session, release_in_batches_unlocking(device, unused_since));
}

static void look_after(device *device) {
    heap *heap = &device->heap;
    uint64_t now = libc.now_ns();
    lock_acquire(&heap->lock);
    if (now - min_of(now, device->overflow.last_at) >= OVERFLOW_ENDS_NS)
        heap_set_detour(heap, DETOUR_OVERFLOWING, false);
    bool frees_host =
        device->host && !(heap->detours & DETOUR_OVERFLOWING) && !heap->pools.captures;
    release_and_unlock(device, idle_ns >= 0 ? stamp_of_long_ago(device, now) : 0);
    if (!frees_host) return;
    lock_acquire(&device->host->heap.lock);
    release_and_unlock(device->host, device->host->heap.lanes.clock++);
}

void caretaker_round(void) {
    lock_acquire(&working);
    for (uint64_t devices = stopped ? 0 : snug_devices_in_use(); devices; devices &= devices - 1)
        look_after(devices_started[__builtin_ctzll(devices)]);
    trace_host_memory();
    lock_release(&working);
}

static void *keep_working(void *unused) {
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = ROUND_NS}, NULL);
        caretaker_round();
    }
    return unused;
}

/* Registered after the driver's own handlers, so it runs before them. */
static void stop_at_exit(void) {
    if (snug_is_forked()) return;
    lock_acquire(&working);
    stopped = true;
    lock_release(&working);
}

snug_status caretaker_start(double idle_seconds) {
    static atomic_bool started;
    if (atomic_exchange(&started, true)) return SNUG_OK;
    idle_ns = idle_seconds * 1e9;
    if (atexit(stop_at_exit) == 0 && thread_start(keep_working) == 0) return SNUG_OK;
    started = false;
    return FAIL(SNUG_ERROR_HOST_MEMORY, "snug's background thread could not be started");
}
