#include "process/caretaker.h"

#include "insight/trace.h"
#include "platform/thread.h"
#include "policy/idle.h"
#include "policy/pool.h"
#include "process/devices.h"

#include <stdlib.h>
#include <time.h>

#define OVERFLOW_ENDS_NS 10000000000ULL
enum { ROUND_NS = 200000000 };

static lock working;
static bool stopped;
static double idle_ns;

static bool has_graph(const heap *heap) {
    for (const pool *pool = heap->pools; pool; pool = pool->next)
        if (pool->references) return true;
    return false;
}

/* Streams are only asked whether they have finished, so the program's order of work is untouched.
 */
static snug_status release_idle(heap *heap) {
    for (lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (lane->lasting) TRY(fence_pass_if_idle(&lane->fence, &heap->lanes.clock));
    uint64_t held = heap->backing.held.current;
    TRY(idle_release(heap, 0, heap->budget.preallocated));
    if (heap->backing.held.current == held) return SNUG_OK;
    heap->budget.high_water = heap->usage.live;
    messages_log(LOG_INFO, "GPU %d: idle, so %s went back", heap->ordinal,
                 SIZE_TEXT(held - heap->backing.held.current));
    return SNUG_OK;
}

/* Each round releases what the marks of the round before have settled. */
static snug_status release_overflow(heap *heap) {
    TRY(idle_release(heap, 0, 0));
    return lanes_mark(&heap->lanes, NULL);
}

/* The lock is held, and is released. */
static void act(device *device, snug_status (*action)(heap *)) {
    session session;
    const heap *heap = &device->heap;
    if (heap->backing.held.current <
        max_of(heap->usage.live, heap->budget.preallocated) + heap->backing.granule)
        lock_release(&device->heap.lock);
    else if (session_begin_locked(&session, device) == SNUG_OK)
        session_end(&session, action(&device->heap));
}

static void look_after(device *device) {
    heap *heap = &device->heap;
    uint64_t now = libc.now_ns();
    lock_acquire(&heap->lock);
    if (heap->usage.allocations != device->allocations_seen) device->busy_at = now;
    device->allocations_seen = heap->usage.allocations;
    if (now - min_of(now, heap->overflowed_at) >= OVERFLOW_ENDS_NS) heap->overflowing = false;
    bool overflowing = heap->overflowing, graph = has_graph(heap);
    /* Freeing a segment would synchronise the context. */
    if (idle_ns >= 0 && (double)(now - device->busy_at) >= idle_ns && !graph &&
        heap->backing.virtual_memory)
        act(device, release_idle);
    else
        lock_release(&heap->lock);
    if (!device->host || overflowing || graph) return;
    lock_acquire(&device->host->heap.lock);
    act(device->host, release_overflow);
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
