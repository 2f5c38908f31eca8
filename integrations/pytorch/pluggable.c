/* The entry points for CUDAPluggableAllocator, and the hooks that make that route safe. */
#include "base/lock.h"
#include "base/messages.h"
#include "common.h"
#include "prepare.h"
#include "torch_abi.h"

#include <stdio.h>

static lock setup_lock;
static _Atomic torch_state state = TORCH_ABSENT;
static _Atomic uint64_t prepared_devices;

/* Every call that allows interrupts ends here. */
static void throw_unless_ok(snug_status status) {
    snug_allow_interrupts(false);
    if (status == SNUG_OK) return;
    if (status == SNUG_ERROR_INTERRUPTED) snug_torch_throw_interrupt();
    char message[2048];
    bool out_of_memory = status == SNUG_ERROR_OUT_OF_MEMORY;
    snprintf(message, sizeof message, "%s%s", out_of_memory ? "" : "snug: ", snug_last_error());
    torch_throw(out_of_memory, message);
    messages_log(LOG_ERROR, "%s", snug_last_error());
}

static void record_stream(const void *self, void **ptr, void **stream) {
    (void)self;
    /* PyTorch's own allocator also ignores memory that it did not hand out, as from DLPack. */
    snug_status status = snug_record_stream(*ptr, *stream);
    if (status != SNUG_ERROR_INVALID_POINTER) throw_unless_ok(status);
}

static void empty_cache(const void *self) {
    (void)self;
    for (uint64_t devices = snug_devices_in_use(); devices; devices &= devices - 1) {
        snug_status status = snug_empty_cache(__builtin_ctzll(devices));
        if (status != SNUG_ERROR_TIMEOUT) throw_unless_ok(status);
    }
}

static void set_fraction(const void *self, const double *fraction, const int *device) {
    (void)self;
    snug_status status = snug_account_set_fraction(SNUG_ACCOUNT_PYTORCH, *device, *fraction);
    if (status != SNUG_ERROR_TIMEOUT) throw_unless_ok(status);
}

static void refuse_pool(const void *self) {
    (void)self;
    throw_unless_ok(
        FAIL(SNUG_ERROR_CAPTURE,
             "CUDA graphs and memory pools are not safe through CUDAPluggableAllocator, "
             "which would reuse a graph's memory outside it: use `snug run` instead"));
}

void snug_torch_attach(void) {
    static const torch_hooks hooks = {record_stream, empty_cache, set_fraction, refuse_pool};
    if (state == TORCH_ATTACHED || snug_is_forked()) return;
    lock_acquire(&setup_lock);
    if (state != TORCH_ATTACHED) state = torch_attach(&hooks, snug_torch_malloc);
    lock_release(&setup_lock);
}

bool snug_torch_is_plugged_in(void) {
    snug_torch_attach();
    return state == TORCH_ATTACHED;
}

static COLD snug_status prepare(int device) {
    bool stranded = false;
    snug_torch_attach();
    if (state == TORCH_UNSUPPORTED)
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT, "this PyTorch lacks the allocator hooks that snug "
                                                 "needs: use PyTorch 2.8 or later, and `snug run`");
    if (state == TORCH_FOREIGN)
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT,
                    "snug_torch_malloc must be the current allocator's own function, or "
                    "record_stream would not reach snug");
    TRY(snug_torch_prepare(device, true));
    uint64_t others = atomic_fetch_or(&prepared_devices, 1ULL << device) & ~(1ULL << device);
    for (; others; others &= others - 1)
        stranded |= !snug_has_peer_access(device, __builtin_ctzll(others));
    if (stranded)
        messages_log(LOG_ERROR,
                     "GPU %d has no peer access to another one in use, so a direct copy between "
                     "them raises a CUDA error: use `snug run` instead of CUDAPluggableAllocator",
                     device);
    return SNUG_OK;
}

static bool is_prepared(int device) {
    return (unsigned)device < MAX_DEVICES && prepared_devices >> device & 1;
}

static COLD snug_status allocate_cold(void **ptr, size_t size, int device, void *stream) {
    if (!size) {
        snug_torch_attach();
        return SNUG_OK;
    }
    if (!is_prepared(device) || state != TORCH_ATTACHED) TRY(prepare(device));
    if (state == TORCH_ATTACHED) snug_ensure_context(device);
    if (stream && state == TORCH_ATTACHED && torch_owns_current_stream(device, stream))
        TRY(snug_vouch_for_stream(device, stream));
    snug_allow_interrupts(state == TORCH_ATTACHED);
    return snug_account_alloc(SNUG_ACCOUNT_PYTORCH, ptr, size, device, stream);
}

void *snug_torch_malloc(size_t size, int device, void *stream) {
    void *ptr = is_prepared(device)
                    ? snug_account_alloc_cached(SNUG_ACCOUNT_PYTORCH, size, device, stream)
                    : NULL;
    if (!ptr) throw_unless_ok(allocate_cold(&ptr, size, device, stream));
    return ptr;
}

/* Called from destructors, so it cannot throw. The driver may be gone at exit. */
void snug_torch_free(void *ptr, size_t size, int device, void *stream) {
    (void)size, (void)device, (void)stream;
    snug_status status = snug_free_eventually(ptr);
    if (UNLIKELY(status != SNUG_OK && status != SNUG_ERROR_NO_DRIVER))
        messages_log(LOG_ERROR, "a tensor was not freed: %s", snug_last_error());
}
