#include "policy/supply.h"

enum { FITTING_COMPARED = 16, ROOMY_SPAN_PAGES = 16 };

/* Handles that were made for one block give way first, since they serve only a block of that size.
 */
static const zone donors[] = {ZONE_WHOLE,        ZONE_LARGE, ZONE_UPPER_MEDIUM,
                              ZONE_LOWER_MEDIUM, ZONE_FINE,  ZONE_SMALL};

/* Pages that go to or from these zones must be traded for others, and again when they go back. */
static bool must_be_traded(zone donor, zone taker) {
    return donor != taker && donor != ZONE_WHOLE &&
           (taker == ZONE_WHOLE || taker == ZONE_SMALL || donor == ZONE_SMALL);
}

static bool is_crossing(zone donor, zone taker) {
    return donor != taker && zone_may_be_rezoned(donor) &&
           (zone_may_be_rezoned(taker) || taker == ZONE_WHOLE);
}

static snug_status gather_from(supply *supply, uint64_t missing, uint64_t least_span) {
    const heap *heap = supply->heap;
    idle_search *search = &supply->search;
    bool may_grow = heap->backing.held.current > heap->limits.preallocated;
    for (const zone *donor = donors; donor < donors + COUNT(donors); donor++) {
        if (must_be_traded(*donor, supply->layout.zone) && may_grow &&
            search->found + supply->allowance >= missing)
            continue;
        search->least_span =
            *donor == ZONE_WHOLE ? min_of(least_span, heap_granule(heap)) : least_span;
        /* On fine pages fit counts most, and each splinter that goes leaves two open ends. */
        bool is_own = *donor == ZONE_LARGE && supply->layout.zone == ZONE_LARGE;
        search->least_splinter = is_own ? supply->layout.page / 2 : 0;
        uint64_t found_before = search->found;
        TRY(idle_loosen_zone(search, *donor));
        if (is_crossing(*donor, supply->layout.zone))
            supply->budget->since_trim.crossed_bytes += search->found - found_before;
    }
    return SNUG_OK;
}

snug_status supply_gather(supply *supply, uint64_t missing, bool *is_enough) {
    idle_search *search = &supply->search;
    search->found = 0;
    search->wanted = missing <= min_of(supply->layout.slack, supply->allowance) ? 0 : missing;
    idle_count_loose(search);
    /* A roomy span shows that its lane or zone has more than it needs. A narrow one will be missed.
     */
    TRY(gather_from(supply, missing, max_of(missing, ROOMY_SPAN_PAGES * LARGEST_PAGE_BYTES)));
    TRY(gather_from(supply, missing, supply->exhaustive ? 0 : heap_granule(supply->heap)));
    *is_enough = search->found + supply->allowance >= missing;
    return SNUG_OK;
}

typedef struct {
    handle *fitting; /* the largest that may be used */
    handle
        *tradeable; /* one that has settled, and is too large, or too small to be worth a mapping */
} choice;

static choice choose_loose(supply *supply, uint64_t largest) {
    choice choice = {0};
    unsigned compared = 0;
    for (handle *each = supply->heap->backing.loose; each && compared < FITTING_COMPARED;
         each = each->next) {
        if (!each->source->mapped || !idle_admits_loose(&supply->search, each)) continue;
        bool is_misfit =
            each->size > largest || 2 * each->size < min_of(largest, supply->layout.page);
        compared += each->size <= largest;
        if (is_misfit && !backing_busy_alias(&supply->heap->lanes, each)) {
            if (!choice.tradeable) choice.tradeable = each;
        } else if (each->size <= largest &&
                   (!choice.fitting || each->size > choice.fitting->size)) {
            choice.fitting = each;
            if (each->size == largest) break;
        }
    }
    return choice;
}

static snug_status trade(supply *supply, handle *given_up) {
    heap *heap = supply->heap;
    uint64_t size = given_up->size;
    TRY(backing_release_unlocking(&heap->backing, &heap->lock,
                                  given_up)); /* mapped, so it stays locked */
    uint64_t under_limit = minus_or_zero(
        heap_limit(heap), heap->backing.held.current + heap->backing.incoming + supply->allowance);
    uint64_t gained = round_down(min_of(size, under_limit), heap_granule(heap));
    supply->allowance += gained;
    supply->layout.slack += gained;
    return SNUG_OK;
}

/* A neighbour may have taken the memory since it was counted, so a refusal halves the handle. */
static snug_status create(supply *supply, uint64_t size, handle **created) {
    for (size = min_of(size, supply->allowance); size && !*created;
         size = round_down(size / 2, heap_granule(supply->heap)))
        TRY(backing_create(&supply->heap->backing, size, created));
    uint64_t taken = *created ? (*created)->size : supply->allowance;
    supply->allowance -= taken;
    supply->layout.slack = minus_or_zero(supply->layout.slack, taken);
    return SNUG_OK;
}

snug_status supply_obtain(supply *supply, uint64_t largest, handle **obtained) {
    for (*obtained = NULL; !*obtained;) {
        choice choice = choose_loose(supply, largest);
        if (choice.fitting) {
            *obtained = choice.fitting;
            if (supply->layout.zone != ZONE_WHOLE)
                supply->budget->since_trim.moved_bytes += choice.fitting->size;
        } else if (choice.tradeable && min_of(supply->layout.slack, supply->allowance) < largest) {
            TRY(trade(supply, choice.tradeable));
        } else if (supply->allowance) {
            TRY(create(supply, largest, obtained));
        } else {
            break;
        }
    }
    return SNUG_OK;
}
