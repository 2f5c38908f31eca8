/* How far one stream has come, on a clock that all streams of a device share.
 *
 * A free is stamped with the clock. A mark is an event that covers every stamp so far, and advances
 * the clock. So work from before a free stamped t has finished on this stream once passed >= t.
 * docs/internals.md has a worked example. */
#ifndef SNUG_FENCE_H
#define SNUG_FENCE_H

#include "platform/driver.h"

enum { FENCE_MARKS = 16 };

/* passed <= marked < clock, and passed == marked exactly when count is 0. */
typedef struct {
    CUstream stream;
    CUcontext foreign_context; /* set when the stream is not of the heap's own context */
    /* A further context on the heap's device may be destroyed at any time, and its events with it.
     * This stream of the heap's own context waits for it, and carries the marks in its place. */
    CUstream relay;
    uint64_t passed, marked, separated;
    struct {
        CUevent event;
        uint64_t stamp;
    } marks[FENCE_MARKS]; /* a ring; events are made at first need */
    unsigned oldest, count;
    CUevent barrier;
} fence;

/* SNUG_ERROR_CAPTURE if work on the stream would go into a graph, or break one. */
snug_status fence_check_not_capturing(CUstream stream);

/* The stream must exist. Gives SNUG_ERROR_CAPTURE, and marks nothing, while it is captured. */
snug_status fence_mark(fence *fence, uint64_t *clock);

/* Advances `passed` without waiting. The stream may be gone. */
snug_status fence_poll(fence *fence);

/* Notes that all work from before `stamp` is known to have finished. */
void fence_pass(fence *fence, uint64_t stamp);

/* Advances `passed` to now if the stream, which must exist, has no work. Records nothing. */
snug_status fence_pass_if_idle(fence *fence, uint64_t *clock);

/* Keeps all later work on the stream from starting before the work up to `stamp` has ended. */
snug_status fence_separate(fence *fence, uint64_t stamp, uint64_t *clock);

/* Orders the stream after its marks, in case its handle now stands for another stream. */
snug_status fence_inherit(fence *fence);

void fence_destroy(fence *fence);

#endif
