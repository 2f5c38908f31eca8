/* Recomputes what the other headers state about a heap. */
#ifndef SNUG_INVARIANTS_H
#define SNUG_INVARIANTS_H

#include "heap/heap.h"

/* SNUG_ERROR_CORRUPT names the first invariant that does not hold. */
snug_status invariants_check(const heap *heap);

#endif
