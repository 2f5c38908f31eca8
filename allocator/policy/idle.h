/* Finds idle handles, on which no block lies, and makes them loose. They are looked for when they
 * are needed, so the warm path keeps no count for each handle. Nothing here calls the driver. */
#ifndef SNUG_IDLE_H
#define SNUG_IDLE_H

#include "heap/heap.h"

/* Set the fields up to the gap as needed, and zero the rest. */
typedef struct idle_search {
    heap *heap;
    lane *taker;                 /* whose handles may be taken before they settle; or NULL */
    uint64_t largest_unsettled;  /* of such handles */
    uint64_t keep_from, keep_to; /* addresses whose memory must stay */
    uint64_t least_span;         /* it looks only at free spans of about this size or more */
    uint64_t least_splinter; /* if not 0, it takes the taker's small spans from this size on too */
    uint64_t wanted;         /* it stops once it has found this much */
    uint64_t most;           /* if not 0, it passes over handles that would take it beyond this */
    uint64_t
        unused_since; /* if not 0, it takes only handles that were last freed before this stamp */
    bool thorough;    /* it misses none of those, however long that takes */

    uint64_t found;
    bool saw_unsettled; /* waiting for the device would find more */
    unsigned steps;
} idle_search;

/* Whether any lane may have this free span's memory now. */
bool idle_span_is_open(const heap *heap, const span *free_span);

/* Whether the search may take a loose handle. */
bool idle_admits_loose(idle_search *search, const handle *loose);

/* Counts the handles that are loose already. */
void idle_count_loose(idle_search *search);

/* Goes on through one zone of every lane, from the ends of the largest free spans. */
snug_status idle_loosen_zone(idle_search *search, zone zone);

/* Whether the search could take this very handle, as far as a quick look tells. */
bool idle_is_available(idle_search *search, const handle *handle);

/* Makes it loose, if so. */
snug_status idle_loosen(idle_search *search, handle *handle, bool *is_loose);

/* The bytes of the handles that lie wholly in one free span: about what a miss could gather. */
uint64_t idle_estimate(const heap *heap);

#endif
