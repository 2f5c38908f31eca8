#include "prepare.h"

#include "base/lock.h"
#include "base/messages.h"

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
    /* This refuses a wrong device, and a forked child, in which the lock may be held. */
    TRY(snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &(void *){NULL}, 0, ordinal, NULL));
    lock_acquire(&preparing);
    snug_status status = prepare(ordinal, stranded);
    lock_release(&preparing);
    return status;
}
