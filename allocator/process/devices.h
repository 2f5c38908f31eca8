/* The process's devices: first use, options and fork. Nothing is ever torn down, because the driver
 * may be gone by the time that exit handlers run. */
#ifndef SNUG_DEVICES_H
#define SNUG_DEVICES_H

#include "heap/heap.h"

/* No thread holds the registry's lock and a heap's together. */
typedef struct device {
    heap heap;
    CUdevice id;
    CUcontext context; /* the primary one; NULL until first use */
    bool started;
    struct import *imports;
    struct device *host; /* its overflow, or NULL */
    lifetimes lifetimes;
    uint64_t allocations_seen, busy_at; /* the caretaker's */
    uint64_t peers;                     /* bit d: device d has access */
} device;

/* A device appears here once it has started, and its overflow MAX_DEVICES further on. A forked
 * child sees none. */
enum { DEVICE_SLOTS = 2 * MAX_DEVICES };
extern _Atomic(device *) devices_started[DEVICE_SLOTS];
extern _Atomic uint64_t devices_started_mask;

/* Finds a device without creating a context on it. */
snug_status devices_find(int ordinal, device **found);

/* Also starts it: the context, then the preallocation. */
snug_status devices_start(int ordinal, device **found);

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

/* Gives `status` back. */
snug_status session_end(session *session, snug_status status);

#endif
