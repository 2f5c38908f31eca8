/* One block's search for memory, which the stages of a miss pass on to each other. */
#ifndef SNUG_REQUEST_H
#define SNUG_REQUEST_H

#include "policy/budget.h"

/* Set the fields up to the gap, and zero the rest. */
typedef struct {
    heap *heap;
    budget *budget;
    lane *lane;
    snug_account account;
    uint64_t requested;
    bool never_waits;         /* its stream is being captured */
    bool spares_headroom;     /* the caller has somewhere else to go */
    bool takes_whole_segment; /* a pool has asked that its segments are not split */

    uint64_t size;
    zone zone;
    span *block;        /* NULL for as long as nothing has been found, which is no error */
    bool may_wait_help; /* the last attempt passed over memory that had not settled */
    bool timed_out;
} request;

/* How far one attempt goes. */
typedef struct {
    bool thorough; /* looks at all free spans of a granule or more, and not only at the likeliest */
    bool exhaustive; /* and at the smaller ones, of which there may be very many */
    bool into_headroom;
} effort;

/* The live bytes, were the request served. */
static inline uint64_t request_demand(const request *request) {
    return request->heap->usage.live + request->size;
}

/* Makes the block from the front of a free span of the request's lane. Does nothing for NULL, or if
 * other threads have used the account up during a wait. */
static inline snug_status request_take(request *request, span *source) {
    heap *heap = request->heap;
    if (!source || !account_allows(&heap->accounts[request->account], request->size))
        return SNUG_OK;
    if (request->takes_whole_segment && is_segment(source->region))
        request->requested = request->size = source->size;
    TRY(span_reserve(&heap->spans, 1));
    TRY(block_table_reserve(&heap->blocks));
    request->block = heap_take(heap, source, request->requested, request->account);
    lane_hold(request->lane);
    return SNUG_OK;
}

#endif
