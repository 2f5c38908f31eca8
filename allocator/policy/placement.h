/* Chooses the addresses of a block for which no span is ready: the smallest gap that can be filled,
 * or else the top of a region. Backed or not makes no difference, which keeps the heap compact. */
#ifndef SNUG_PLACEMENT_H
#define SNUG_PLACEMENT_H

#include "policy/fill.h"

/* Gives a free span of the lane that is ready for `size` bytes, or SNUG_ERROR_OUT_OF_MEMORY. Take
 * the block from it before the lock is left. If `*patient`, it may give up because waiting for the
 * device would allow a better place; otherwise it clears that flag. */
snug_status placement_find(heap *heap, lane *lane, uint64_t size, growth growth, bool *patient,
                           span **source);

/* Makes this very span, which is settled, ready for `size` bytes. */
snug_status placement_ready(heap *heap, span *span, uint64_t size);

/* Grows to the preallocated amount, as far as there is room outside the headroom. */
snug_status placement_preallocate(heap *heap);

#endif
