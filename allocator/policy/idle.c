#include "policy/idle.h"

#include "heap/tiling.h"

/* A search that is not thorough gives up after this many spans that gave it nothing. The others
 * bound the look for one handle's span. */
enum { FRUITLESS_SPANS = 64, OWN_SPANS_PROBED = 16, OTHER_SPANS_PROBED = 2, LANES_PROBED = 16 };

typedef enum { IN_USE, NOT_NOW, AVAILABLE } availability;

/* What lies on an idle handle. */
typedef struct {
    span *first;
    bool unsettled;
    uint64_t stamp;
} cover;

bool idle_span_is_open(const heap *heap, const span *free_span) {
    const lane *lane = free_span->lane;
    return lane->pool || lane->captured ? !lane->pool && !free_span->stamp
                                        : span_is_settled(&heap->lanes, free_span);
}

static bool admits(idle_search *search, const handle *handle, const lane *busy_in) {
    if (search->most && search->found + handle->size > search->most) return false;
    if (search->unused_since && handle->freed_at >= search->unused_since) return false;
    if (!busy_in || (busy_in == search->taker && handle->source->mapped &&
                     handle->size <= search->largest_unsettled))
        return true;
    search->saw_unsettled = true;
    return false;
}

bool idle_admits_loose(idle_search *search, const handle *loose) {
    const mapping *busy = backing_busy_alias(&search->heap->lanes, loose);
    return !loose->source->is_foreign && admits(search, loose, busy ? busy->lane : NULL);
}

void idle_count_loose(idle_search *search) {
    for (const handle *each = search->heap->backing.loose; each && search->found < search->wanted;
         each = each->next)
        if (idle_admits_loose(search, each)) search->found += each->size;
}

/* `within` is a free span that lies on the mapping. */
static availability inspect(idle_search *search, span *within, const mapping *active,
                            cover *cover) {
    const lanes *lanes = &search->heap->lanes;
    const handle *handle = active->handle;
    bool blocked = active->address < search->keep_to && search->keep_from < mapping_end(active);
    *cover = (__typeof__(*cover)){.first = within};
    while (cover->first->state == SPAN_FREE && cover->first->address > active->address)
        cover->first = cover->first->before;
    for (const span *each = cover->first;; each = each->after) {
        if (each->state != SPAN_FREE) return each->state == SPAN_EDGE ? NOT_NOW : IN_USE;
        const lane *lane = each->lane;
        /* A watched handle's last free may be far older than that of its span. */
        uint64_t stamp =
            search->unused_since ? min_of(each->stamp, search->unused_since) : each->stamp;
        if (lane->pool || lane->captured) {
            blocked |= !idle_span_is_open(search->heap, each);
        } else if (stamp > lanes_settled(lanes, lane)) {
            blocked = blocked || !admits(search, handle, lane);
            cover->unsettled = true;
            cover->stamp = max_of(cover->stamp, stamp);
        }
        if (span_end(each) >= mapping_end(active)) break;
    }
    const mapping *busy = backing_busy_alias(lanes, handle);
    return !blocked && admits(search, handle, busy ? busy->lane : NULL) ? AVAILABLE : NOT_NOW;
}

static span *loosen(idle_search *search, mapping *active, const cover *cover) {
    search->found += active->handle->size;
    return tiling_vacate(search->heap, cover->first, active,
                         cover->unsettled ? search->taker : NULL, cover->stamp);
}

/* Takes handles from the span's end downwards. `*outcome` is AVAILABLE if it took any, in which
 * case the span and its neighbours have changed. */
static snug_status drain(idle_search *search, span *free_span, availability *outcome) {
    const backing *backing = &search->heap->backing;
    uint64_t start = free_span->address;
    *outcome = IN_USE;
    for (uint64_t end = span_end(free_span); end > start && search->found < search->wanted;) {
        mapping *active = backing_mapping_at(backing, free_span->region, end - 1);
        bool inside = active->address >= start && mapping_end(active) <= span_end(free_span);
        cover cover;
        availability found = inspect(search, free_span, active, &cover);
        /* Taking the granule that two whole blocks share would spoil the neighbour's too. A larger
         * handle that reaches past its block was rounded up, and is shared with none. */
        bool is_shared = !inside && active->handle->size == heap_granule(search->heap);
        if (found == AVAILABLE && is_shared && free_span->zone == ZONE_WHOLE && !search->thorough)
            found = NOT_NOW;
        if (found > *outcome) *outcome = found;
        end = active->address;
        if (found == AVAILABLE) {
            TRY(tiling_stock(search->heap));
            free_span = loosen(search, active, &cover);
        } else if (found == NOT_NOW && inside && !search->thorough) {
            break; /* the rest of the span is much the same */
        }
    }
    return SNUG_OK;
}

static bool goes_on(const idle_search *search) {
    return search->found < search->wanted && (search->thorough || search->steps < FRUITLESS_SPANS);
}

/* Drains the span, and gives the next of its class that is worth a look, or NULL. */
static snug_status visit(idle_search *search, span_index *index, span *free_span, span **next) {
    unsigned size_class = span_class(free_span);
    availability outcome;
    *next = NULL;
    if (free_span->size_class & SPAN_SEARCHED) return SNUG_OK;
    *next = free_span->next;
    TRY(drain(search, free_span, &outcome));
    if (outcome == IN_USE) index_mark_searched(index, free_span);
    if (outcome == AVAILABLE)
        *next = index->heads[size_class];
    else
        search->steps++;
    return SNUG_OK;
}

static snug_status loosen_lane(idle_search *search, lane *lane, zone zone) {
    span_index *index = &lane->free[zone];
    unsigned lowest = class_of(search->least_span);
    for (span *each = index_below(index, CLASS_COUNT), *next;
         each && span_class(each) >= lowest && goes_on(search);) {
        unsigned size_class = span_class(each);
        TRY(visit(search, index, each, &next));
        each = next ? next : index_below(index, size_class);
    }
    return SNUG_OK;
}

/* Spans that are too small for the block go first, the smallest foremost. Taking the largest would
 * scatter the lane's memory ever more, so that a repeating step never stopped moving it. */
static snug_status loosen_splinters(idle_search *search, zone zone) {
    span_index *index = &search->taker->free[zone];
    for (span *each = index_from(index, class_of(search->least_splinter)), *next;
         each && each->size < search->keep_to - search->keep_from && goes_on(search);) {
        unsigned size_class = span_class(each);
        TRY(visit(search, index, each, &next));
        each = next ? next : index_from(index, size_class + 1);
    }
    return SNUG_OK;
}

snug_status idle_loosen_zone(idle_search *search, zone zone) {
    lanes *lanes = &search->heap->lanes;
    search->steps = 0;
    TRY(loosen_lane(search, &lanes->common, zone));
    for (lane *lane = lanes->all; lane && goes_on(search); lane = lane->next)
        if (lane != search->taker) TRY(loosen_lane(search, lane, zone));
    /* Moving pages within the lane adds nothing to it, so it would soon miss again. */
    if (!search->taker) return SNUG_OK;
    search->steps = 0;
    if (search->least_splinter) TRY(loosen_splinters(search, zone));
    search->steps = 0;
    return loosen_lane(search, search->taker, zone);
}

static span *probe_lane(const lane *lane, const mapping *active, unsigned probes) {
    INDEX_EACH_FALLING (each, &lane->free[active->region->zone], CLASS_COUNT) {
        if (each->address < mapping_end(active) && active->address < span_end(each)) return each;
        if (!--probes) break;
    }
    return NULL;
}

/* No table leads from an address to its free span, but idle handles lie mostly in the largest. */
static bool locate(idle_search *search, const mapping *active, cover *cover) {
    span *within = search->taker ? probe_lane(search->taker, active, OWN_SPANS_PROBED) : NULL;
    const lane *lane = search->heap->lanes.all;
    for (unsigned probed = 0; lane && !within && probed < LANES_PROBED; lane = lane->next, probed++)
        if (lane != search->taker) within = probe_lane(lane, active, OTHER_SPANS_PROBED);
    return within && inspect(search, within, active, cover) == AVAILABLE;
}

bool idle_is_available(idle_search *search, const handle *handle) {
    return handle->active ? locate(search, handle->active, &(cover){0})
                          : idle_admits_loose(search, handle);
}

snug_status idle_loosen(idle_search *search, handle *handle, bool *is_loose) {
    cover cover;
    TRY(tiling_stock(search->heap));
    *is_loose =
        handle->active ? locate(search, handle->active, &cover) : idle_admits_loose(search, handle);
    if (*is_loose && handle->active) loosen(search, handle->active, &cover);
    return SNUG_OK;
}

static uint64_t estimate_in(const heap *heap, const lane *lane) {
    uint64_t bytes = 0;
    for (zone zone = 0; zone < ZONES; zone++)
        INDEX_EACH (each, &lane->free[zone], heap_granule(heap)) {
            MAPPINGS_EACH (active, &heap->backing, each->region, each->address, span_end(each)) {
                if (active->address >= each->address && mapping_end(active) <= span_end(each))
                    bytes += active->handle->size;
            }
        }
    return bytes;
}

uint64_t idle_estimate(const heap *heap) {
    uint64_t bytes = estimate_in(heap, &heap->lanes.common);
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (!lane->captured) bytes += estimate_in(heap, lane);
    for (const handle *loose = heap->backing.loose; loose; loose = loose->next)
        bytes += loose->size;
    return bytes;
}
