/* How spans change off the warm path: memory comes and goes behind addresses, and free spans change
 * lanes. The calls that give no status need SPANS_FOR_A_CHANGE spare spans. */
#ifndef SNUG_TILING_H
#define SNUG_TILING_H

#include "heap/heap.h"

enum { SPANS_FOR_A_CHANGE = 4 };

static inline snug_status tiling_stock(heap *heap) {
    return span_reserve(&heap->spans, SPANS_FOR_A_CHANGE);
}

/* Adds a reserved region as one vacant span of the common lane. */
span *tiling_add_region(heap *heap, region *region);

/* Cuts a free or vacant span in two at `address`, and keeps its upper part. The halves must not
 * stay alike and side by side once the lock is left. */
void tiling_cut(heap *heap, span *upper, uint64_t address);

/* Puts a span of no size at `address`, which lies in or at the start of the free or vacant span
 * `holder`. Nothing joins across it, so it stays a valid place to start from. */
span *tiling_set_marker(heap *heap, span *holder, uint64_t address);
void tiling_remove_marker(heap *heap, span *marker);

/* Activates a stale mapping that lies in `vacancy`, which is NULL for a new segment. Its addresses
 * become free memory of `lane`. Gives the span that they are part of. */
span *tiling_occupy(heap *heap, span *vacancy, mapping *stale, lane *lane, uint64_t stamp);

/* Makes a handle loose. All spans on it are free, and `first` holds its first byte. Work of `user`,
 * if not NULL, may be on it up to `stamp`. Gives what then lies just below it, or NULL for a
 * segment. */
span *tiling_vacate(heap *heap, span *first, mapping *active, lane *user, uint64_t stamp);

/* Gives part of a free span to another zone of its lane, and gives the span that it became part of.
 * Both addresses are ends of handles. */
span *tiling_rezone(heap *heap, span *free_span, uint64_t start, uint64_t end, zone zone);

/* Makes the free spans after the marker into one of `lane` that has at least `size` bytes. Those of
 * other lanes must have settled. */
span *tiling_gather(heap *heap, span *marker, lane *lane, uint64_t size);

/* Moves the lane's free spans that are stamped up to `newest`, and so have settled, to the common
 * lane. */
void tiling_disown_free(heap *heap, lane *lane, uint64_t newest);
void tiling_disown_vacancies(heap *heap, lane *lane);

/* Joins the free spans that `sealed_below` kept apart. */
void tiling_close_seams(heap *heap);

#endif
