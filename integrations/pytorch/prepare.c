#include "prepare.h"

#include "process/devices.h"

static lock preparing;
static uint64_t prepared;

/* PyTorch and NCCL enable peer access with the runtime, which does not cover mapped memory. */
static snug_status connect_devices(int device, int other, bool *stranded) {
    snug_status status = snug_enable_peer_access(device, other);
    if (status == SNUG_OK) status = snug_enable_peer_access(other, device);
    if (status != SNUG_ERROR_INVALID_DEVICE) return status;
    if (stranded) *stranded = true;
    return SNUG_OK;
}

static snug_status prepare(int device, bool *stranded) {
    if (prepared >> device & 1) return SNUG_OK;
    TRY(snug_fence_every_stream(device));
    for (uint64_t others = prepared; others; others &= others - 1)
        TRY(connect_devices(device, __builtin_ctzll(others), stranded));
    prepared |= 1ULL << device;
    return SNUG_OK;
}

snug_status snug_torch_prepare(int ordinal, bool *stranded) {
    device *device;
    TRY(devices_find(ordinal, &device));
    lock_acquire(&preparing);
    snug_status status = prepare(ordinal, stranded);
    lock_release(&preparing);
    return status;
}
