/* Puts memory behind the front of a free span: the handles of its stale aliases where they are
 * idle, other idle handles, or new ones. Nothing here waits for the device. */
#ifndef SNUG_FILL_H
#define SNUG_FILL_H

#include "policy/idle.h"

typedef enum {
    GROW_FREELY,   /* a little slack, if that saves moving memory */
    GROW_POLITELY, /* only what is missing */
    GROW_INTO_HEADROOM,
    GROW_ONLY /* politely, and move nothing */
} growth;

/* One block's search for memory. Set the first five fields and zero the rest. */
typedef struct {
    heap *heap;
    lane *lane;
    uint64_t size;
    growth growth;
    bool aliasing;

    bool surveyed, measured;
    survey survey;
    room room;
    uint64_t slack, gaps;
    bool misfit;            /* a plan failed, because no idle handle was small enough for a hole */
    uint64_t blocked_until; /* the end of the last alias that was in the plan's way, or 0 */
    uint64_t claim;         /* handle->claim == claim: it has its place under the block */
} fill;

/* The bytes that may be created now. */
snug_status fill_allowance(fill *fill, uint64_t *bytes);

/* Prepares fill_span for a block at `start`. SNUG_ERROR_OUT_OF_MEMORY, with nothing changed, if
 * memory is short or an alias that is in the way has not settled. */
snug_status fill_plan(fill *fill, const region *region, uint64_t start);

/* Makes the span ready for the block, raising the region's top if need be. */
snug_status fill_span(fill *fill, span *target);

#endif
