/* Waiting for the device, by polling with the lock left, for all that was freed before the wait. */
#ifndef SNUG_WAITING_H
#define SNUG_WAITING_H

#include "policy/budget.h"

/* Where a kernel may itself be waiting for the caller, a wait ends after this long. */
#define WAIT_DEADLINE_NS 20000000000ULL
#define NO_DEADLINE UINT64_MAX

typedef struct {
    heap *heap;
    budget *budget;
    uint64_t stamp, began_at, deadline, pause;
    bool counted, timed_out;
} wait;

/* wait_end must follow, also after an error. */
snug_status wait_begin(wait *wait, heap *heap, budget *budget, uint64_t deadline);
void wait_end(wait *wait);

/* Whether there is nothing more to wait for, or no more time. */
bool wait_is_over(const wait *wait);

/* Returns once a stream has come further, or the wait is over. */
snug_status wait_for_progress_unlocking(wait *wait);

#endif
