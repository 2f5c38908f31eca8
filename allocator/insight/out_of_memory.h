/* Gathers the facts of a failed request, and puts them into words. verdict.h draws the conclusion.
 */
#ifndef SNUG_OUT_OF_MEMORY_H
#define SNUG_OUT_OF_MEMORY_H

#include "insight/census.h"
#include "insight/holders.h"
#include "insight/timeline.h"
#include "platform/neighbours.h"
#include "policy/request.h"

/* A failure, as the next one wants to know it. */
typedef struct {
    uint64_t allocated; /* the heap's clock; 0 if there has been none */
    uint16_t site;
} failure_mark;

/* All that the report needs. */
typedef struct {
    int ordinal;
    CUdevice device;
    uint64_t requested, device_bytes, device_free;
    uint64_t held, live, pending, limit;
    const char *limit_source; /* NULL without a limit */
    bool timed_out, in_pool;
    uint16_t asker;
    struct {
        uint64_t allowed, live, held; /* `allowed` is SNUG_OVERFLOW */
        bool is_automatic, is_refused;
    } host;
    uint64_t idle_in_pools;  /* but for the pool that asked */
    uint64_t left_over;      /* live, and from work that an exception may have ended */
    uint64_t of_other_cells; /* activations from under another outermost file than the request */
    uint16_t survivor;       /* the site of the block that lies beside most free memory */
    census census;           /* its births are ages here, in seconds */
    tally tally;

    /* These are found by out_of_memory_explain. */
    holders holders;
    piles piles;
    bool piles_explain;
    layers layers;
    uint64_t outside; /* on the card, and not snug's */
    neighbours neighbours;
    size_t verdict_at; /* where the verdict begins in the words */
} shortage;

/* Needs the heap's lock. A request of no bytes and no lane asks only for the figures. */
shortage out_of_memory_survey(const request *request, const timeline *timeline,
                              failure_mark previous);

/* Adds the device's overflow. Needs that heap's lock. */
void out_of_memory_survey_host(shortage *shortage, const heap *host);

/* Must follow each survey. It says the figures and lines and, if there was a request, the verdict.
 * No lock may be held: this loads NVML, and the loader's lock may belong to a library's constructor
 * that is waiting to allocate. */
void out_of_memory_explain(shortage *shortage, words *words);

static inline uint64_t shortage_needed(const shortage *facts) {
    return facts->live + min_of(facts->requested, UINT64_MAX / 2);
}

#endif
