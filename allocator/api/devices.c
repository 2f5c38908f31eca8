/* The calls on whole devices. Only those that need memory create a context. */
#include "process/devices.h"
#include "insight/invariants.h"
#include "policy/placement.h"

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
    device->heap.budget.limit = bytes;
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
    budget *budget = &device->heap.budget;
    bytes = min_of(bytes, budget->device_bytes);
    if (bytes > budget_limit(budget))
        return devices_unlock(device, FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                                           "cannot preallocate %s under a limit of %s",
                                           SIZE_TEXT(bytes), SIZE_TEXT(budget_limit(budget))));
    budget->preallocated = bytes;
    lock_release(&device->heap.lock);
    if (!bytes) return SNUG_OK;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, placement_preallocate(&device->heap));
}

snug_status snug_vouch_for_stream(int ordinal, void *stream) {
    session session;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, lanes_vouch(&session.device->heap.lanes, stream));
}

static snug_status add_peer(device *device, const struct device *peer) {
    int possible = 0;
    lane *peers_legacy;
    if (driver.cuDeviceCanAccessPeer)
        TRY(CUDA(cuDeviceCanAccessPeer, &possible, peer->id, device->id));
    if (!possible)
        return FAIL(SNUG_ERROR_INVALID_DEVICE, "GPU %d has no peer access to GPU %d",
                    peer->heap.ordinal, device->heap.ordinal);
    TRY(lanes_of_peer(&device->heap.lanes, peer->context, &peers_legacy));
    TRY(backing_add_peer(&device->heap.backing, peer->id));
    device->peers |= 1ULL << peer->heap.ordinal;
    return SNUG_OK;
}

snug_status snug_enable_peer_access(int ordinal, int peer_ordinal) {
    session session;
    device *owner, *peer;
    TRY(devices_start(peer_ordinal, &peer));
    if (ordinal == peer_ordinal) return SNUG_OK;
    TRY(devices_start(ordinal, &owner));
    for (device *each = owner; each; each = each->host) {
        lock_acquire(&each->heap.lock);
        TRY(session_begin_locked(&session, each));
        TRY(session_end(&session, add_peer(each, peer)));
    }
    return SNUG_OK;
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
                      .pending = heap->pending,
                      .cached = backing->held.current - heap->usage.live - heap->pending,
                      .held = backing->held.current,
                      .peak_held = backing->held.peak,
                      .limit = budget_limit(&heap->budget),
                      .preallocated = heap->budget.preallocated,
                      .allocations = heap->usage.allocations,
                      .frees = heap->usage.allocations - heap->blocks.count,
                      .failures = heap->failures,
                      .handles = backing->handles.current,
                      .mappings = backing->mapping_count,
                      .address_space = backing->address_space,
                      .waits = heap->waits};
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
        TRY(devices_unlock(device, invariants_check(&device->heap)));
    }
    return SNUG_OK;
}
