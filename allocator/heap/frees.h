/* Frees that need the driver: on a transient stream, behind recorded uses, or during a capture. */
#ifndef SNUG_FREES_H
#define SNUG_FREES_H

#include "heap/heap.h"

snug_status frees_record_use(span *block, lane *user);

/* Takes back a recorded use, once the block's own stream has been ordered behind it. */
void frees_forget_use(span *block, CUstream user);

/* Frees the block that `link` points to in the order of `owner`, behind its recorded uses. */
snug_status frees_free(heap *heap, span **link, lane *owner);

/* Frees a block whose streams cannot be marked, because one is being captured. That one may be
 * destroyed at any time afterwards, so the block keeps its lane and its uses for now. */
void frees_free_unfenced(heap *heap, span **link);

/* A caller has just passed in the stream of `seen`, which therefore exists and is not being
 * captured. Ends the frees that lacked only its mark. */
snug_status frees_fence_late(heap *heap, lane *seen);

/* Hands on the unfenced blocks that were freed before a synchronisation that began at `stamp`. */
void frees_end_unfenced(heap *heap, uint64_t stamp);

/* Hands on the pending blocks whose streams were last seen to have passed them. */
void frees_end_due(heap *heap);

/* Polls all streams first. */
snug_status frees_settle(heap *heap);

/* Drops the lanes of streams that have left nothing behind, once there are many. */
snug_status frees_collect_lanes(heap *heap);

#endif
