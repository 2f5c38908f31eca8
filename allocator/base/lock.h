/* A lock whose release is a plain store, which halves the atomic operations of the warm path.
 *
 * Waiters spin briefly and then sleep on a futex. Without a barrier, a release can overlook a
 * waiter that has only just announced itself, so every sleep has a time limit. */
#ifndef SNUG_LOCK_H
#define SNUG_LOCK_H

#include "base/common.h"

#include <stdatomic.h>

typedef struct {
    atomic_uint held;
    atomic_bool wake_wanted;
    atomic_ushort sleepers;
} lock;

void lock_wait(lock *lock);
void lock_wake(lock *lock);

WARM bool lock_try(lock *lock) {
    return !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

WARM void lock_acquire(lock *lock) {
    if (UNLIKELY(!lock_try(lock))) lock_wait(lock);
}

WARM void lock_release(lock *lock) {
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    if (UNLIKELY(atomic_load_explicit(&lock->wake_wanted, memory_order_relaxed))) lock_wake(lock);
}

#endif
