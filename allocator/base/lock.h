/* A lock whose release is a plain store, which halves the atomic operations of the warm path.
 * Waiters therefore poll: they spin, then yield, then sleep. */
#ifndef SNUG_LOCK_H
#define SNUG_LOCK_H

#include "base/common.h"

#include <stdatomic.h>

typedef struct {
    atomic_bool held;
} lock;

void lock_wait(lock *lock);

WARM bool lock_try(lock *lock) {
    return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

WARM void lock_acquire(lock *lock) {
    if (UNLIKELY(!lock_try(lock))) lock_wait(lock);
}

WARM void lock_release(lock *lock) {
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif
