#include "base/lock.h"

#include <sched.h>
#include <time.h>

enum { SPINS = 8, YIELDS = 64, SLEEP_NS = 50000 };

COLD void lock_wait(lock *lock) {
    for (uint64_t turn = 0;
         atomic_load_explicit(&lock->held, memory_order_relaxed) || !lock_try(lock); turn++) {
        if (turn < SPINS) {
            /* Backing off lets the holder keep the heap's cache lines for several calls. */
            for (volatile unsigned delay = 16U << turn; delay; delay = delay - 1) {
            }
        } else if (turn < SPINS + YIELDS) {
            sched_yield();
        } else {
            nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
        }
    }
}
