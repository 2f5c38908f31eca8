/* The calls on whole devices. Only those that need memory create a context. */
#include "process/devices.h"
#include "insight/invariants.h"
#include "policy/release.h"
#include "process/peers.h"

#include <string.h>

snug_status snug_trim(int ordinal, size_t keep) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    TRY(devices_trim_and_unlock(device, keep));
    return devices_trim_host(device);
}

snug_status snug_set_limit(int ordinal, size_t bytes) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    device->heap.limits.user = bytes;
    return devices_trim_and_unlock(device, SIZE_MAX);
}

snug_status snug_fence_every_stream(int ordinal) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    lanes_fence_every_stream(&device->heap.lanes);
    return devices_unlock(device, SNUG_OK);
}

snug_status snug_preallocate(int ordinal, size_t bytes) {
    device *device;
    session session;
    TRY(devices_lock(ordinal, &device));
    heap *heap = &device->heap;
    bytes = min_of(bytes, heap->limits.device_bytes);
    if (bytes > heap_limit(heap))
        return devices_unlock(device, FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                                           "cannot preallocate %s under a limit of %s",
                                           SIZE_TEXT(bytes), SIZE_TEXT(heap_limit(heap))));
    heap->limits.preallocated = bytes;
    lock_release(&device->heap.lock);
    if (!bytes) return SNUG_OK;
    TRY(session_begin_awake(&session, ordinal));
    return session_end(&session, release_preallocate_unlocking(heap, &device->budget));
}

snug_status snug_vouch_for_stream(int ordinal, void *stream) {
    session session;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, lanes_vouch(&session.device->heap.lanes, stream));
}

snug_status snug_enable_peer_access(int ordinal, int peer) { return peers_grant(ordinal, peer); }

snug_status snug_connect_peers(int ordinal, int peer) {
    device *device;
    TRY(devices_start(ordinal, &device));
    TRY(devices_start(peer, &device));
    if (peers_grant(ordinal, peer) == SNUG_OK) (void)peers_grant(peer, ordinal);
    return SNUG_OK;
}

bool snug_has_peer_access(int ordinal, int peer) {
    device *device;
    if ((unsigned)peer >= MAX_DEVICES || devices_lock(ordinal, &device) != SNUG_OK) return false;
    bool has = ordinal == peer || device->peers >> peer & 1;
    lock_release(&device->heap.lock);
    return has;
}

static void add_overflow(heap *host, snug_stats *stats) {
    lock_acquire(&host->lock);
    stats->host_live = host->usage.live;
    stats->host_held = host->backing.held.current;
    stats->host_allocated = host->usage.allocated;
    lock_release(&host->lock);
}

snug_status snug_get_stats(int ordinal, snug_stats *stats, size_t stats_size) {
    device *device;
    if (!stats)
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                    "snug_get_stats was given no place for the statistics");
    TRY(devices_lock(ordinal, &device));
    const heap *heap = &device->heap;
    const backing *backing = &heap->backing;
    snug_stats now = {.requested = heap->usage.requested,
                      .peak_requested = heap->usage.peak_requested,
                      .live = heap->usage.live,
                      .pending = heap->pending.bytes,
                      .cached = backing->held.current - heap->usage.live - heap->pending.bytes,
                      .held = backing_awake(backing),
                      .paused = backing->asleep,
                      .peak_held = backing->held.peak,
                      .limit = min_of(heap_limit(heap), heap->limits.device_bytes),
                      .preallocated = heap->limits.preallocated,
                      .allocations = heap->usage.allocations,
                      .frees = heap->usage.allocations - heap->blocks.count,
                      .failures = device->failures,
                      .handles = backing->handles.current,
                      .mappings = backing->mapping_count,
                      .address_space = backing->address_space,
                      .waits = device->budget.waits};
    lock_release(&device->heap.lock);
    if (device->host) add_overflow(&device->host->heap, &now);
    memset(stats, 0, stats_size);
    memcpy(stats, &now, min_of(stats_size, sizeof now));
    return SNUG_OK;
}

snug_status snug_reset_peaks(int ordinal) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    device->heap.usage.peak_requested = device->heap.usage.requested;
    device->heap.backing.held.peak = device->heap.backing.held.current;
    return devices_unlock(device, SNUG_OK);
}

snug_status snug_check(int ordinal) {
    device *device;
    TRY(devices_find(ordinal, &device));
    for (; device; device = device->host) {
        lock_acquire(&device->heap.lock);
        TRY(devices_unlock(device, invariants_check(&device->heap, device->budget.calls_under_way ||
                                                                       device->overflow.calls)));
    }
    return SNUG_OK;
}
