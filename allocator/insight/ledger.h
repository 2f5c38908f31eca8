/* Keeps the books of one GPU's lines: which blocks get a site, its steps, and what grows. The
 * device's heap and its host heap share one, whose lock is inside theirs. */
#ifndef SNUG_LEDGER_H
#define SNUG_LEDGER_H

#include "heap/heap.h"
#include "insight/growth.h"
#include "insight/loops.h"

typedef struct {
    uint64_t step, peak;
} peak_mark;

typedef struct {
    lock lock;
    loops loops;
    growth growth;
    block_counts blocks[2]; /* of the device's heap and of the host's, as last seen */
    /* Where the peak of a step last rose by a good part of the device, and the time before. */
    peak_mark marks[2];
    atomic_bool warning_due, warned;
} ledger;

/* NULL until a block of this GPU has had a site. */
ledger *ledger_of_gpu(int ordinal);

/* Where the calling thread is. Its site is 0 if no integration can say. */
snug_origin ledger_locate(void);

/* Gives the block a site if it is due one, and says when the next is. Gives the number of steps
 * that ended just before it. Both need the heap's lock. */
uint64_t ledger_born(heap *heap, span *block);
void ledger_dying(const heap *heap, const span *block);

#endif
