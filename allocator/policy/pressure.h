/* What happens on a miss, in order, up to waiting for the device; and giving memory back. These
 * calls may leave the heap's lock and take it again. */
#ifndef SNUG_PRESSURE_H
#define SNUG_PRESSURE_H

#include "heap/heap.h"

/* A wait ends after this long, because a kernel may itself be waiting for the caller. */
#define WAIT_DEADLINE_NS 20000000000ULL

/* Set the fields up to the gap, and zero the rest. */
typedef struct {
    heap *heap;
    lane *lane;
    snug_account account;
    uint64_t requested;
    bool never_waits, spares_headroom;

    uint64_t size;
    span *block;
    bool patient, timed_out;
} request;

/* Checks the request against the limits that no search could get around. */
snug_status pressure_admit(request *request);

/* Makes the block from the front of `source`, if that is there and ready for it. */
snug_status pressure_take(request *request, span *source);

/* Tries everything for a request that was admitted. */
snug_status pressure_search(request *request);

/* Counts and explains a failure, if `status` says that memory ran out. Gives `status`. */
snug_status pressure_conclude(const request *request, snug_status status);

/* Releases cached memory down to `keep`, or the preallocated amount if the limit allows that. */
snug_status pressure_trim(heap *heap, uint64_t keep);

#endif
