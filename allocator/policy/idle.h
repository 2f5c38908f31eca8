/* Idle handles: those that lie wholly in a free span, or are loose. They are found when a miss
 * needs them, so the warm path keeps no count for each handle. */
#ifndef SNUG_IDLE_H
#define SNUG_IDLE_H

#include "heap/heap.h"

enum { HANDLE_ORDERS = 48 };

/* Within a list, the ends of the largest spans come first, which blocks reach last. */
typedef struct {
    handle *by_order[HANDLE_ORDERS];
    uint64_t bytes;
    uint64_t number; /* handle->survey == number for those listed */
} survey;

/* A handle that can be mapped has 2^order granules. */
static inline unsigned idle_order(const backing *backing, uint64_t bytes) {
    return 63 - (unsigned)__builtin_clzll(bytes / backing->granule);
}

/* Lists the loose handles and the idle ones of `lane`. */
survey idle_survey(heap *heap, const lane *lane, bool only_settled);

/* Whether no work can be using the listed handle, at any address. */
bool idle_is_settled(const heap *heap, const handle *handle);

/* Orders the lane's stream for a change of alias. Needed before idle_activate. */
snug_status idle_fence(heap *heap, const handle *handle);

/* Makes a stale mapping of a listed handle the active one. It lies in `target`. */
void idle_activate(heap *heap, mapping *stale, span *target);

/* Makes a listed, settled handle loose and unmaps it everywhere. */
snug_status idle_unmap(heap *heap, handle *handle);

/* Gives a listed, settled handle to the driver. For a segment, leaves the lock meanwhile. */
snug_status idle_destroy(heap *heap, handle *handle);

/* Destroys settled idle handles until `target` bytes are held, never going below `floor`. */
snug_status idle_release(heap *heap, uint64_t target, uint64_t floor);

/* Unmaps the settled stale aliases, but for the `kept` newest. */
snug_status idle_unmap_stale(heap *heap, uint64_t kept);

#endif
