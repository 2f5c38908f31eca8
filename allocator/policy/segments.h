/* Growth in memory that cannot move: plain segments, and those of a pool's own allocator. */
#ifndef SNUG_SEGMENTS_H
#define SNUG_SEGMENTS_H

#include "policy/request.h"

/* Adds a segment as one free span of the lane. `*added` is NULL if the source has no memory. */
snug_status segments_add_unlocking(heap *heap, lane *lane, zone zone, uint64_t size, span **added);

/* Gives a new segment for the block, or NULL. Idle memory that has settled makes way for it. */
snug_status segments_find_unlocking(request *request, effort effort, span **found);

#endif
