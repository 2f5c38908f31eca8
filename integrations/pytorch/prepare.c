#include "prepare.h"

#include "base/lock.h"
#include "base/messages.h"

static lock preparing;
static uint64_t prepared;

static snug_status prepare(int device, bool connect) {
    if (prepared >> device & 1) return SNUG_OK;
    TRY(snug_fence_every_stream(device));
    for (uint64_t others = connect ? prepared : 0; others; others &= others - 1)
        TRY(snug_connect_peers(device, __builtin_ctzll(others)));
    prepared |= 1ULL << device;
    return SNUG_OK;
}

snug_status snug_torch_prepare(int ordinal, bool connect) {
    /* This refuses a wrong device, and a forked child, in which the lock may be held. */
    TRY(snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &(void *){NULL}, 0, ordinal, NULL));
    lock_acquire(&preparing);
    snug_status status = prepare(ordinal, connect);
    lock_release(&preparing);
    return status;
}
