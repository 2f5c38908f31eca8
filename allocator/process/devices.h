/* The process's devices: first use, options and fork. Nothing is ever torn down, because the driver
 * may be gone by the time that exit handlers run. */
#ifndef SNUG_DEVICES_H
#define SNUG_DEVICES_H

#include "insight/out_of_memory.h"
#include "memory/saved_bytes.h"
#include "policy/lifetimes.h"
#include "policy/request.h"

/* A reading of the fence clock. */
typedef struct {
    uint64_t time_ns, stamp;
} checkpoint;
enum { CHECKPOINTS = 10 };

/* The heap's lock guards all of this. No thread holds the registry's lock and a heap's together. */
typedef struct device {
    heap heap;
    budget budget;
    timeline timeline;
    CUdevice id;
    CUcontext context; /* the primary one; NULL until first use */
    bool started;
    struct import *imports;
    uint64_t peers;      /* bit d: device d has access */
    saved_bytes saved;   /* by a pause */
    bool bytes_are_lost; /* on the device, so that resuming must copy them back */
    uint64_t failures, silent_until, traced_held;
    failure_mark last_failure;
    struct device *_Atomic host; /* its overflow, or NULL */
    struct {
        uint64_t bytes;                /* SNUG_OVERFLOW */
        bool is_automatic, is_refused; /* by the option, and by the platform */
        uint64_t capacity;             /* of the device, when it was last found full */
        uint64_t last_at, calls;
        lifetimes *lifetimes; /* shared with `host`; NULL without overflow */
    } overflow;
    struct {
        checkpoint checkpoints[CHECKPOINTS]; /* newest first */
    } caretaker;
} device;

static inline device *device_of(heap *heap) { return (device *)heap; }

static inline request device_request(device *device, snug_account account, uint64_t size) {
    return (request){
        .heap = &device->heap, .budget = &device->budget, .account = account, .requested = size};
}

/* A device appears here once it has started, and its overflow MAX_DEVICES further on. A forked
 * child sees none. */
enum { DEVICE_SLOTS = 2 * MAX_DEVICES };
extern _Atomic(device *) devices_started[DEVICE_SLOTS];
extern _Atomic uint64_t devices_started_mask;

/* Finds a device without creating a context on it. */
snug_status devices_find(int ordinal, device **found);

/* Also starts it: the context, then the preallocation. */
snug_status devices_start(int ordinal, device **found);

/* Lets an integration choose plain memory in time. No lock is held. */
void devices_check_before_growth(void);

/* Whether this is NULL, or the primary context of a device that has started. */
bool devices_is_usual_context(CUcontext context);

/* Finds a device and takes its lock. The other two release it, and give a status. */
snug_status devices_lock(int ordinal, device **found);
snug_status devices_unlock(device *device, snug_status status);
snug_status devices_trim_and_unlock(device *device, uint64_t keep);

/* Trims the device's overflow, if it has any. No lock is held. */
snug_status devices_trim_host(device *device);

/* Gives the link to the live block at `ptr`, with the lock of `*owner` held, or NULL. */
WARM span **devices_lock_block(const void *ptr, device **owner) {
    uint64_t address = (uintptr_t)ptr;
    for (uint64_t mask = atomic_load_explicit(&devices_started_mask, memory_order_acquire); mask;
         mask &= mask - 1) {
        *owner =
            atomic_load_explicit(&devices_started[__builtin_ctzll(mask)], memory_order_relaxed);
        heap *heap = &(*owner)->heap;
        if (address < atomic_load_explicit(&heap->backing.lowest, memory_order_relaxed) ||
            address >= atomic_load_explicit(&heap->backing.highest, memory_order_relaxed))
            continue;
        lock_acquire(&heap->lock);
        span **link = block_table_find(&heap->blocks, address);
        if (LIKELY(*link)) return link;
        lock_release(&heap->lock);
    }
    return NULL;
}

/* A started device with its lock held and its context current. */
typedef struct {
    device *device;
    driver_scope scope;
} session;

/* The caller holds the lock. On failure it has been released. */
snug_status session_begin_locked(session *session, device *device);
snug_status session_begin(session *session, int ordinal);

/* The same for a call that needs the device's memory, which a paused one refuses. */
snug_status session_begin_awake(session *session, int ordinal);

/* Gives `status` back. */
snug_status session_end(session *session, snug_status status);

#endif
