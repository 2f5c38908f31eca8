/* Gives the libraries their headroom back once the peak that took it has passed.
 *
 * The heap watches one window of allocations, and then releases what that window did not use. Each
 * window is twice as long as the one before, so a job whose every step needs the headroom pays for
 * a number of attempts that is logarithmic in its length. */
#ifndef SNUG_HEADROOM_H
#define SNUG_HEADROOM_H

#include "policy/budget.h"

void headroom_note_taken(budget *budget, const heap *heap);

static inline bool headroom_is_due(const budget *budget, const heap *heap) {
    return budget->headroom.due_at && heap->usage.allocated >= budget->headroom.due_at;
}

/* Begins or ends a window, if that is due. */
snug_status headroom_tend(budget *budget, heap *heap);

#endif
