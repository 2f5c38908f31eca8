#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SPINS = 5, FIRST_SPIN = 256, FIRST_SLEEP_NS = 200000, LONGEST_SLEEP_NS = 10000000 };

static void futex(lock *lock, int operation, const struct timespec *limit) {
    int callers_errno = errno;
    syscall(SYS_futex, &lock->held, operation, 1, limit);
    errno = callers_errno;
}

/* Backing off lets the holder keep the heap's cache lines for several calls. */
static bool spin(lock *lock) {
    for (unsigned turn = 0; turn < SPINS; turn++) {
        for (volatile unsigned delay = FIRST_SPIN << turn; delay; delay = delay - 1) {
        }
        if (!atomic_load_explicit(&lock->held, memory_order_relaxed) && lock_try(lock)) return true;
    }
    return false;
}

COLD void lock_wait(lock *lock) {
    if (spin(lock)) return;
    struct timespec limit = {.tv_nsec = FIRST_SLEEP_NS};
    lock->sleepers++;
    do {
        lock->wake_wanted = true;
        futex(lock, FUTEX_WAIT_PRIVATE, &limit);
        limit.tv_nsec = (long)min_of(2 * (uint64_t)limit.tv_nsec, LONGEST_SLEEP_NS);
    } while (!lock_try(lock) && !spin(lock));
    /* A release wakes one sleeper, which passes the request on for the rest. */
    if (--lock->sleepers) lock->wake_wanted = true;
}

COLD void lock_wake(lock *lock) {
    if (atomic_exchange(&lock->wake_wanted, false)) futex(lock, FUTEX_WAKE_PRIVATE, NULL);
}
