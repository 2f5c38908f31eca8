#include "process/devices.h"

#include "base/options.h"
#include "insight/trace.h"
#include "platform/host_memory.h"
#include "policy/release.h"
#include "process/caretaker.h"
#include "process/watcher.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

_Atomic(device *) devices_started[DEVICE_SLOTS];
_Atomic uint64_t devices_started_mask;

static lock registry_lock;
static atomic_bool driver_touched, forked, prefers_plain;
static void (*_Atomic growth_check)(void);
static options settings;
static bool options_known;
static int device_count;
static _Atomic(device *) known[MAX_DEVICES];

/* The child must not take a lock, since its holder may not exist there. */
static void after_fork_in_child(void) {
    lock_release(&registry_lock);
    if (!driver_touched) return;
    forked = true;
    devices_started_mask = 0;
    for (int i = 0; i < DEVICE_SLOTS; i++) known[i % MAX_DEVICES] = devices_started[i] = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

bool snug_is_forked(void) { return forked; }

static snug_status read_options(void) {
    if (options_known) return SNUG_OK;
    TRY(options_read(&settings, environ));
    options_known = true;
    messages_level = (log_level)settings.log;
    return SNUG_OK;
}

static snug_status load(void) {
    if (device_count) return SNUG_OK;
    TRY(read_options());
    driver_touched = true;
    int count = 0;
    TRY(driver_load());
    TRY(CUDA(cuDeviceGetCount, &count));
    if (!count) return FAIL(SNUG_ERROR_NO_DRIVER, "the NVIDIA driver sees no GPU");
    TRY(options_check_devices(&settings, count));
    device_count = count < MAX_DEVICES ? count : MAX_DEVICES;
    return SNUG_OK;
}

static snug_status read_limits(const options *chosen, int ordinal, CUdevice id, limits *limits,
                               uint64_t *overflow) {
    size_t bytes;
    TRY(CUDA(cuDeviceTotalMem, &bytes, id));
    limits->device_bytes = bytes;
    limits->user = amount_bytes(chosen->limit.of[ordinal], bytes, SNUG_NO_LIMIT);
    limits->frameworks = SNUG_NO_LIMIT;
    limits->preallocated = min_of(bytes, amount_bytes(chosen->preallocate.of[ordinal], bytes, 0));
    *overflow = amount_bytes(chosen->overflow.of[ordinal], bytes, 0);
    /* What the host can spare is asked whenever overflow grows, so its size is only a ceiling. */
    if (chosen->overflow.is_automatic && source_host_is_offered(id))
        *overflow = host_memory_total();
    if (*overflow && source_is_integrated(id) && limits->user >= bytes) {
        messages_log(LOG_ERROR, "SNUG_OVERFLOW has no effect on GPU %d, whose memory is the host's",
                     ordinal);
        *overflow = 0;
    }
    if (*overflow && !source_host_is_offered(id))
        return FAIL(SNUG_ERROR_INVALID_OPTION,
                    "SNUG_OVERFLOW: GPU %d cannot be backed by host memory; that needs a driver "
                    "for CUDA 12.9 (R575) or later",
                    ordinal);
    if (limits->preallocated <= limits->user) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_OPTION,
                "SNUG_PREALLOCATE (%s) is above SNUG_LIMIT (%s) on GPU %d",
                SIZE_TEXT(limits->preallocated), SIZE_TEXT(limits->user), ordinal);
}

static void describe(device *device, int ordinal, CUdevice id, limits limits) {
    device->id = id;
    device->heap.ordinal = ordinal;
    device->heap.limits = limits;
    device->heap.watcher = &device_watcher;
    device->budget.aliasing = settings.aliasing;
    for (int account = 0; account < SNUG_ACCOUNTS; account++)
        device->heap.accounts[account].limit = SNUG_NO_LIMIT;
}

/* One allocation holds all that a device's overflow needs. */
typedef struct {
    device host;
    lifetimes lifetimes;
} overflow_parts;

static snug_status new_overflow(const device *device, uint64_t bytes, struct device **created) {
    overflow_parts *fresh;
    TRY(NEW(fresh, 1));
    describe(&fresh->host, device->heap.ordinal, device->id,
             (limits){min_of(bytes, LARGEST_SPAN), SNUG_NO_LIMIT, SNUG_NO_LIMIT, 0});
    fresh->host.overflow.lifetimes = &fresh->lifetimes;
    *created = &fresh->host;
    return SNUG_OK;
}

/* Needs the device's lock, once others know the device. Its earlier blocks have no lifetimes. */
static void attach_overflow(device *device, struct device *host) {
    const block_table *blocks = &device->heap.blocks;
    for (size_t bucket = 0; bucket < 2 * blocks->capacity; bucket++)
        for (span *block = blocks->buckets[bucket]; block; block = block->next)
            block->lifetime_key = UNTRACKED;
    device->overflow.lifetimes = host->overflow.lifetimes;
    device->host = host;
    heap_set_watched(&device->heap, WATCHED_FOR_OVERFLOW, true);
}

static snug_status find(int ordinal, device **found) {
    TRY(load());
    if (ordinal < 0 || ordinal >= device_count)
        return FAIL(SNUG_ERROR_INVALID_DEVICE, "there is no GPU %d: the visible ones are 0 to %d",
                    ordinal, device_count - 1);
    if ((*found = known[ordinal])) return SNUG_OK;
    CUdevice id;
    limits limits;
    uint64_t overflow;
    TRY(CUDA(cuDeviceGet, &id, ordinal));
    device *host = NULL;
    TRY(read_limits(&settings, ordinal, id, &limits, &overflow));
    TRY(NEW(*found, 1));
    describe(*found, ordinal, id, limits);
    snug_status status = overflow ? new_overflow(*found, overflow, &host) : SNUG_OK;
    if (status != SNUG_OK) return libc.free(*found), status;
    if (host) attach_overflow(*found, host);
    (*found)->overflow.bytes = overflow;
    (*found)->overflow.is_automatic = settings.overflow.is_automatic;
    known[ordinal] = *found;
    return SNUG_OK;
}

snug_status devices_find(int ordinal, device **found) {
    if ((unsigned)ordinal < MAX_DEVICES && (*found = known[ordinal])) return SNUG_OK;
    if (forked)
        return FAIL(SNUG_ERROR_FORKED, "CUDA cannot be used in a child forked after its parent "
                                       "used it: start the child with spawn or exec");
    lock_acquire(&registry_lock);
    snug_status status = find(ordinal, found);
    lock_release(&registry_lock);
    return status;
}

snug_status devices_lock(int ordinal, device **found) {
    TRY(devices_find(ordinal, found));
    lock_acquire(&(*found)->heap.lock);
    return SNUG_OK;
}

snug_status devices_unlock(device *device, snug_status status) {
    lock_release(&device->heap.lock);
    return status;
}

snug_status devices_trim_and_unlock(device *device, uint64_t keep) {
    session session;
    if (!device->started) return devices_unlock(device, SNUG_OK);
    TRY(session_begin_locked(&session, device));
    return session_end(&session, release_trim_unlocking(&device->heap, &device->budget, keep));
}

uint64_t snug_devices_in_use(void) { return devices_started_mask & ((1ULL << MAX_DEVICES) - 1); }

snug_status snug_check_options(void) { return options_read(&(options){0}, environ); }

/* ---- Mapped or plain memory ---- */

static bool uses_mapped_memory(const heap *heap) {
    return heap->backing.own.is_host || settings.virtual_memory == SWITCH_ON ||
           (settings.virtual_memory == SWITCH_AUTO && !prefers_plain);
}

static void choose_memory(bool plain) {
    prefers_plain = plain;
    for (int ordinal = 0; ordinal < MAX_DEVICES; ordinal++) {
        device *device = known[ordinal];
        if (!device) continue;
        lock_acquire(&device->heap.lock);
        heap_use_mapped_memory(&device->heap, uses_mapped_memory(&device->heap));
        lock_release(&device->heap.lock);
    }
}

snug_status snug_prefer_plain_memory(const char *reason) {
    static atomic_bool said;
    if (forked) return SNUG_OK;
    lock_acquire(&registry_lock);
    snug_status status = read_options();
    lock_release(&registry_lock);
    TRY(status);
    if (settings.virtual_memory == SWITCH_AUTO && !atomic_exchange(&said, true))
        messages_log(LOG_ERROR,
                     "%s, so new blocks are plain cuMemAlloc memory, which snug cannot remap "
                     "(SNUG_VIRTUAL_MEMORY chooses outright)",
                     reason);
    choose_memory(true);
    return SNUG_OK;
}

void snug_prefer_mapped_memory(void) { choose_memory(false); }

void snug_set_growth_check(void (*check)(void)) { growth_check = check; }

void devices_check_before_growth(void) {
    void (*check)(void) = growth_check;
    if (check && !forked) check();
}

/* ---- First use ---- */

static snug_status start_in_context_unlocking(device *device,
                                              snug_status (*start_source)(source *, CUdevice)) {
    heap *heap = &device->heap;
    room room;
    if (!heap->backing.access_count) TRY(backing_start(&heap->backing, device->id, start_source));
    if (!heap->lanes.legacy) TRY(lanes_start(&heap->lanes, device->id, device->context));
    TRY(block_table_reserve(&heap->blocks));
    heap_use_mapped_memory(heap, uses_mapped_memory(heap));
    heap_set_watched(heap, WATCHED_FOR_TRACE, trace_is_open());
    heap_set_watched(heap, WATCHED_FOR_OVERFLOW, device->overflow.lifetimes);
    heap_set_watched(heap, WATCHED_FOR_IDLE_RELEASE, settings.idle_release > 0);
    if (heap->backing.own.is_host) return SNUG_OK;
    if (trace_is_open()) {
        TRY(budget_room(heap, &heap->backing.own, &room));
        trace_device(heap->ordinal, heap->limits.device_bytes, heap_limit(heap),
                     minus_or_zero(heap->limits.device_bytes, room.device_free));
    }
    TRY(release_preallocate_unlocking(heap, &device->budget));
    messages_log(LOG_INFO, "GPU %d: limit %s, preallocated %s, %s", heap->ordinal,
                 SIZE_TEXT(heap_limit(heap)), SIZE_TEXT(heap->backing.held.current),
                 !heap->backing.own.mapped   ? "no virtual memory management"
                 : !uses_mapped_memory(heap) ? "plain segments"
                 : device->budget.aliasing   ? "aliasing on"
                                             : "aliasing off");
    return SNUG_OK;
}

/* Each step is skipped once done, so that a failed start can be repeated. */
static snug_status start_unlocking(device *device, int slot) {
    driver_scope scope;
    if (device->started) return SNUG_OK;
    if (!device->context) {
        CUcontext context;
        TRY(CUDA(cuDevicePrimaryCtxRetain, &context, device->id));
        device->context = context;
    }
    TRY(driver_enter(&scope, device->context));
    snug_status status = start_in_context_unlocking(device, slot < MAX_DEVICES ? source_start_device
                                                                               : source_start_host);
    driver_leave(&scope);
    TRY(status);
    device->started = true;
    devices_started[slot] = device;
    devices_started_mask |= 1ULL << slot;
    return SNUG_OK;
}

static snug_status start(device *device, int slot) {
    lock_acquire(&device->heap.lock);
    return devices_unlock(device, start_unlocking(device, slot));
}

/* A job that fits must still run where the platform turns out to refuse host memory. */
static snug_status start_overflow(device *device) {
    struct device *host = device->host;
    snug_status status = host ? start(host, MAX_DEVICES + device->heap.ordinal) : SNUG_OK;
    if (status != SNUG_ERROR_INVALID_OPTION) return status;
    messages_log(LOG_ERROR, "%s", snug_last_error());
    lock_acquire(&device->heap.lock);
    device->host = NULL;
    device->overflow.bytes = 0;
    device->overflow.is_refused = true;
    return devices_unlock(device, SNUG_OK);
}

bool devices_is_usual_context(CUcontext context) {
    for (uint64_t devices = snug_devices_in_use(); devices && context; devices &= devices - 1)
        if (devices_started[__builtin_ctzll(devices)]->context == context) return true;
    return !context;
}

snug_status devices_start(int ordinal, device **found) {
    TRY(devices_find(ordinal, found));
    if (devices_started[ordinal]) return SNUG_OK;
    lock_acquire(&registry_lock);
    snug_status status = *settings.trace ? trace_open(settings.trace, TRACE_HALF_BYTES) : SNUG_OK;
    lock_release(&registry_lock);
    TRY(status);
    if ((*found)->host || trace_is_open() || settings.idle_release > 0)
        TRY(caretaker_start(settings.idle_release));
    TRY(start_overflow(*found));
    return start(*found, ordinal);
}

/* ---- Options that change ---- */

static snug_status resize_overflow(device *device, uint64_t bytes) {
    struct device *host = device->host;
    if (host) {
        lock_acquire(&host->heap.lock);
        host->heap.limits.device_bytes = max_of(host->heap.limits.device_bytes, bytes);
        host->heap.limits.user = bytes;
        heap_open_account(&host->heap, SNUG_ACCOUNT_NONE); /* the accounts' sum follows the size */
        TRY(devices_trim_and_unlock(host, SIZE_MAX));
    } else if (bytes) {
        TRY(new_overflow(device, bytes, &host));
        TRY(caretaker_start(settings.idle_release));
        TRY(start(host, MAX_DEVICES + device->heap.ordinal));
    }
    lock_acquire(&device->heap.lock);
    if (host && !device->host) attach_overflow(device, host);
    device->overflow.bytes = bytes;
    device->overflow.is_automatic = settings.overflow.is_automatic;
    return devices_unlock(device, SNUG_OK);
}

/* Changes the settings only if they suit every device that is known. */
static snug_status adopt_options(limits *of_device, uint64_t *overflows) {
    static options fresh;
    TRY(options_read(&fresh, environ));
    if (device_count) TRY(options_check_devices(&fresh, device_count));
    for (int at = 0; at < device_count; at++)
        if (known[at]) TRY(read_limits(&fresh, at, known[at]->id, &of_device[at], &overflows[at]));
    settings.limit = fresh.limit;
    settings.overflow = fresh.overflow;
    return SNUG_OK;
}

snug_status snug_reread_options(bool limit, bool overflow) {
    limits of_device[MAX_DEVICES] = {0};
    uint64_t overflows[MAX_DEVICES] = {0};
    lock_acquire(&registry_lock);
    snug_status status = options_known ? adopt_options(of_device, overflows) : snug_check_options();
    lock_release(&registry_lock);
    TRY(status);
    for (int at = 0; at < MAX_DEVICES; at++) {
        if (!of_device[at].device_bytes) continue;
        if (overflow) TRY(resize_overflow(known[at], overflows[at]));
        if (limit) TRY(snug_set_limit(at, of_device[at].user));
    }
    return SNUG_OK;
}

snug_status devices_trim_host(device *device) {
    if (!device->host) return SNUG_OK;
    lock_acquire(&device->host->heap.lock);
    return devices_trim_and_unlock(device->host, 0);
}

snug_status session_begin_locked(session *session, device *device) {
    session->device = device;
    snug_status status = driver_enter(&session->scope, device->context);
    if (status != SNUG_OK) lock_release(&device->heap.lock);
    return status;
}

snug_status session_begin(session *session, int ordinal) {
    device *device;
    TRY(devices_start(ordinal, &device));
    lock_acquire(&device->heap.lock);
    return session_begin_locked(session, device);
}

snug_status session_begin_awake(session *session, int ordinal) {
    TRY(session_begin(session, ordinal));
    if (!(session->device->heap.detours & DETOUR_PAUSED)) return SNUG_OK;
    return session_end(
        session, FAIL(SNUG_ERROR_PAUSED,
                      "GPU %d is paused: call snugalloc.resume() or snug_resume() first", ordinal));
}

snug_status session_end(session *session, snug_status status) {
    heap *heap = &session->device->heap;
    heap_set_detour(heap, DETOUR_OVER_LIMIT, heap->backing.held.current > heap_limit(heap));
    watcher_note_held(session->device);
    lock_release(&heap->lock);
    driver_leave(&session->scope);
    return status;
}
