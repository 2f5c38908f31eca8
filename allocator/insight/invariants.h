/* Recomputes what the other headers state about a heap. */
#ifndef SNUG_INVARIANTS_H
#define SNUG_INVARIANTS_H

#include "heap/heap.h"

/* SNUG_ERROR_CORRUPT names the first invariant that does not hold. Calls that are under way
 * have left the lock, and hold references to their lanes. */
snug_status invariants_check(const heap *heap, bool calls_under_way);

#endif
