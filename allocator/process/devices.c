#include "process/devices.h"

#include "base/options.h"
#include "insight/trace.h"
#include "policy/placement.h"
#include "policy/pressure.h"
#include "process/caretaker.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

_Atomic(device *) devices_started[DEVICE_SLOTS];
_Atomic uint64_t devices_started_mask;

static lock registry_lock;
static atomic_bool driver_touched, forked;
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

static snug_status load(void) {
    if (device_count) return SNUG_OK;
    if (!options_known) TRY(options_read(&settings, environ));
    options_known = true;
    messages_level = (log_level)settings.log;
    driver_touched = true;
    int count = 0;
    TRY(driver_load());
    TRY(CUDA(cuDeviceGetCount, &count));
    if (!count) return FAIL(SNUG_ERROR_NO_DRIVER, "the NVIDIA driver sees no GPU");
    TRY(options_check_devices(&settings, count));
    device_count = count < MAX_DEVICES ? count : MAX_DEVICES;
    return SNUG_OK;
}

static snug_status read_budget(int ordinal, CUdevice id, budget *budget) {
    size_t bytes;
    TRY(CUDA(cuDeviceTotalMem, &bytes, id));
    budget->device_bytes = bytes;
    budget->limit = amount_bytes(settings.limit.of[ordinal], bytes, SNUG_NO_LIMIT);
    budget->framework_limit = SNUG_NO_LIMIT;
    budget->preallocated = min_of(bytes, amount_bytes(settings.preallocate.of[ordinal], bytes, 0));
    budget->overflow = amount_bytes(settings.overflow.of[ordinal], bytes, 0);
    if (budget->overflow && !backing_can_use_host(id))
        return FAIL(SNUG_ERROR_INVALID_OPTION,
                    "SNUG_OVERFLOW: GPU %d cannot be backed by host memory; that needs a driver "
                    "for CUDA 12.9 (R575) or later",
                    ordinal);
    if (budget->preallocated <= budget->limit) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_OPTION,
                "SNUG_PREALLOCATE (%s) is above SNUG_LIMIT (%s) on GPU %d",
                SIZE_TEXT(budget->preallocated), SIZE_TEXT(budget->limit), ordinal);
}

static void describe(device *device, int ordinal, CUdevice id, const budget *budget) {
    device->id = id;
    device->heap.ordinal = ordinal;
    device->heap.aliasing = settings.aliasing;
    device->heap.budget = *budget;
    for (int account = 0; account < SNUG_ACCOUNTS; account++)
        device->heap.accounts[account].limit = SNUG_NO_LIMIT;
}

static snug_status find(int ordinal, device **found) {
    TRY(load());
    if (ordinal < 0 || ordinal >= device_count)
        return FAIL(SNUG_ERROR_INVALID_DEVICE, "there is no GPU %d: the visible ones are 0 to %d",
                    ordinal, device_count - 1);
    if ((*found = known[ordinal])) return SNUG_OK;
    CUdevice id;
    budget budget = {0};
    TRY(CUDA(cuDeviceGet, &id, ordinal));
    TRY(read_budget(ordinal, id, &budget));
    TRY(NEW(*found, budget.overflow ? 2 : 1));
    describe(*found, ordinal, id, &budget);
    if (budget.overflow) {
        device *host = (*found)->host = *found + 1;
        describe(host, ordinal, id,
                 &(__typeof__(budget)){.device_bytes = min_of(budget.overflow, LARGEST_SPAN),
                                       .limit = SNUG_NO_LIMIT,
                                       .framework_limit = SNUG_NO_LIMIT});
        host->heap.backing.on_host = true;
        host->heap.lifetimes = (*found)->heap.lifetimes = &host->lifetimes;
    }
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
    return session_end(&session, pressure_trim(&device->heap, keep));
}

uint64_t snug_devices_in_use(void) { return devices_started_mask & ((1ULL << MAX_DEVICES) - 1); }

snug_status snug_check_options(void) { return options_read(&(options){0}, environ); }

static snug_status first_use(heap *heap) {
    room room;
    heap->watched = heap->lifetimes || trace_is_open();
    if (trace_is_open() && !heap->backing.on_host) {
        TRY(budget_room(&heap->budget, &heap->backing, &room));
        trace_device(heap->ordinal, heap->budget.device_bytes,
                     heap->budget.device_bytes - room.device_free);
    }
    return placement_preallocate(heap);
}

/* Each step is skipped once done, so that a failed start can be repeated. */
static snug_status start(device *device) {
    heap *heap = &device->heap;
    if (device->started) return SNUG_OK;
    if (!device->context) {
        CUcontext context;
        TRY(CUDA(cuDevicePrimaryCtxRetain, &context, device->id));
        device->context = context;
    }
    if (!heap->backing.granule)
        TRY(backing_start(&heap->backing, device->id, heap->budget.device_bytes));
    if (!heap->lanes.legacy) TRY(lanes_start(&heap->lanes, device->context));
    TRY(block_table_reserve(&heap->blocks));

    driver_scope scope;
    TRY(driver_enter(&scope, device->context));
    snug_status status = first_use(heap);
    driver_leave(&scope);
    TRY(status);
    int slot = heap->ordinal + (heap->backing.on_host ? MAX_DEVICES : 0);
    if (!heap->backing.on_host)
        messages_log(LOG_INFO, "GPU %d: limit %s, preallocated %s, %s", heap->ordinal,
                     SIZE_TEXT(budget_limit(&heap->budget)), SIZE_TEXT(heap->backing.held.current),
                     !heap->backing.virtual_memory ? "no virtual memory management"
                     : heap->aliasing              ? "aliasing on"
                                                   : "aliasing off");
    device->started = true;
    devices_started[slot] = device;
    devices_started_mask |= 1ULL << slot;
    return SNUG_OK;
}

static snug_status start_locked(device *device) {
    lock_acquire(&device->heap.lock);
    return devices_unlock(device, start(device));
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
    if ((*found)->host) TRY(start_locked((*found)->host));
    return start_locked(*found);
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

snug_status session_end(session *session, snug_status status) {
    heap_watch_held(&session->device->heap);
    lock_release(&session->device->heap.lock);
    driver_leave(&session->scope);
    return status;
}
