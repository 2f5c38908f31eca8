#include "process/peers.h"

#include "process/sharing.h"

/* Peer access between contexts covers plain memory, and mapped memory not at all. */
static snug_status connect_contexts(const device *owner, const device *peer) {
    if (!driver.cuCtxEnablePeerAccess) return SNUG_OK;
    TRY(driver_push(peer->context));
    CUresult result = driver.cuCtxEnablePeerAccess(owner->context, 0);
    driver_pop(peer->context);
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
               ? SNUG_OK
               : driver_check(result, "cuCtxEnablePeerAccess");
}

static snug_status add_peer(device *device, const struct device *peer) {
    int possible = 0;
    lane *peers_legacy;
    if (device->peers >> peer->heap.ordinal & 1) return SNUG_OK;
    if (driver.cuDeviceCanAccessPeer)
        TRY(CUDA(cuDeviceCanAccessPeer, &possible, peer->id, device->id));
    if (!possible)
        return FAIL(SNUG_ERROR_INVALID_DEVICE, "GPU %d has no peer access to GPU %d",
                    peer->heap.ordinal, device->heap.ordinal);
    TRY(lanes_of_peer(&device->heap.lanes, peer->context, &peers_legacy));
    if (!heap_grows_mapped(&device->heap)) TRY(connect_contexts(device, peer));
    TRY(backing_add_peer(&device->heap.backing, peer->id));
    sharing_add_peer(device, peer->id);
    device->peers |= 1ULL << peer->heap.ordinal;
    return SNUG_OK;
}

snug_status peers_grant(int ordinal, int peer_ordinal) {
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
