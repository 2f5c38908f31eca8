#include "heap/tiling.h"

#include "heap/pool.h"

static span_index *index_holding(const span *span) {
    return &(span->state == SPAN_FREE ? span->lane->free : span->lane->vacant)[span->zone];
}

/* Takes a free span off its list and out of its lane's books. */
static void withdraw(span *free_span) {
    index_remove(index_holding(free_span), free_span);
    if (free_span->lane->pool) free_span->lane->pool->bytes -= free_span->size;
}

static span *deposit(heap *heap, span *backed, lane *lane, uint64_t stamp) {
    if (lane->pool) lane->pool->bytes += backed->size;
    return heap_give(heap, backed, lane, stamp);
}

/* Joined vacancies go to the owner of the largest, so that no lane loses the room it grows into. */
static span *file_vacancy(heap *heap, span *vacancy, lane *owner) {
    uint64_t largest = vacancy->size;
    span *neighbours[] = {vacancy->before, vacancy->after};
    for (size_t i = 0; i < COUNT(neighbours); i++) {
        span *other = neighbours[i];
        if (other->state != SPAN_VACANT) continue;
        if (other->size > largest) owner = other->lane;
        largest = max_of(largest, other->size);
        index_remove(index_holding(other), other);
        span_join(&heap->spans, vacancy, other);
    }
    vacancy->state = SPAN_VACANT;
    vacancy->lane = owner;
    vacancy->stamp = 0;
    index_insert(index_holding(vacancy), vacancy);
    return vacancy;
}

static span *span_over(heap *heap, region *region) {
    span *whole = span_new(&heap->spans), *edge = &region->edge;
    *whole = (span){.address = region->base,
                    .size = region->size,
                    .before = edge,
                    .after = edge,
                    .zone = region->zone,
                    .region = region};
    return edge->before = edge->after = whole;
}

span *tiling_add_region(heap *heap, region *region) {
    return file_vacancy(heap, span_over(heap, region), &heap->lanes.common);
}

void tiling_cut(heap *heap, span *upper, uint64_t address) {
    if (address == upper->address) return;
    span *lower = span_split(&heap->spans, upper, address - upper->address);
    lower->state = upper->state;
    lower->stamp = upper->stamp;
    index_resize(index_holding(upper), upper);
    index_insert(index_holding(upper), lower);
}

/* Cuts off what lies past `end`, and gives the part before it. */
static span *cut_tail(heap *heap, span *whole, uint64_t end) {
    if (span_end(whole) <= end) return whole;
    tiling_cut(heap, whole, end);
    return whole->before;
}

span *tiling_set_marker(heap *heap, span *holder, uint64_t address) {
    tiling_cut(heap, holder, address);
    span *marker = span_split(&heap->spans, holder, 0);
    marker->state = SPAN_EDGE;
    return marker;
}

void tiling_remove_marker(heap *heap, span *marker) {
    span *after = marker->after;
    span_unlink(&heap->spans, marker);
    if (after->state != SPAN_FREE && after->state != SPAN_VACANT) return;
    index_remove(index_holding(after), after);
    if (after->state == SPAN_FREE)
        heap_give(heap, after, after->lane, after->stamp);
    else
        file_vacancy(heap, after, after->lane);
}

span *tiling_occupy(heap *heap, span *vacancy, mapping *stale, lane *lane, uint64_t stamp) {
    backing_activate(&heap->backing, stale);
    if (!vacancy) return deposit(heap, span_over(heap, stale->region), lane, stamp);
    tiling_cut(heap, vacancy, stale->address);
    index_remove(index_holding(vacancy), vacancy);
    span *backed = vacancy;
    if (vacancy->size > stale->handle->size) {
        backed = span_split(&heap->spans, vacancy, stale->handle->size);
        vacancy->lane = lane;
        index_insert(index_holding(vacancy), vacancy);
    }
    return deposit(heap, backed, lane, stamp);
}

/* Withdraws the free spans from the start of `first` up to `end`, and joins them. */
static span *withdraw_run(heap *heap, span *first, uint64_t end) {
    first = cut_tail(heap, first, end);
    withdraw(first);
    while (span_end(first) < end) {
        span *next = cut_tail(heap, first->after, end);
        withdraw(next);
        span_join(&heap->spans, first, next);
    }
    return first;
}

span *tiling_vacate(heap *heap, span *first, mapping *active, lane *user, uint64_t stamp) {
    tiling_cut(heap, first, active->address);
    span *emptied = withdraw_run(heap, first, mapping_end(active));
    backing_deactivate(&heap->backing, active->handle, user, stamp);
    emptied->zone = active->region->zone;
    if (!is_segment(active->region)) return file_vacancy(heap, emptied, emptied->lane)->before;
    span_unlink(&heap->spans, emptied);
    return NULL;
}

span *tiling_rezone(heap *heap, span *free_span, uint64_t start, uint64_t end, zone zone) {
    tiling_cut(heap, free_span, start);
    span *part = withdraw_run(heap, free_span, end);
    part->zone = zone;
    return deposit(heap, part, part->lane, part->stamp);
}

span *tiling_gather(heap *heap, span *marker, lane *lane, uint64_t size) {
    uint64_t end = marker->address + size, stamp = 0;
    span *last = marker;
    do {
        last = last->after;
        if (last->lane == lane) stamp = max_of(stamp, last->stamp);
    } while (span_end(last) < end);
    /* Of another lane's span it takes whole handles, so that streams seldom share one. */
    uint64_t handle_end = mapping_end(backing_mapping_at(&heap->backing, last->region, end - 1));
    end = last->lane == lane ? span_end(last) : min_of(span_end(last), handle_end);
    span *gathered = withdraw_run(heap, marker->after, end);
    return deposit(heap, gathered, lane, stamp);
}

/* Takes the chosen spans off the index, and chains them. No neighbour joins them meanwhile. */
static span *unlist_up_to(span_index *index, uint64_t newest) {
    span *chain = NULL;
    for (span *each = index_from(index, 0), *next; each; each = next) {
        next = each->next ? each->next : index_from(index, span_class(each) + 1);
        if (each->stamp > newest) continue;
        if (each->state == SPAN_FREE)
            withdraw(each);
        else
            index_remove(index, each);
        each->state = SPAN_PENDING;
        each->next = chain;
        chain = each;
    }
    return chain;
}

void tiling_disown_free(heap *heap, lane *lane, uint64_t newest) {
    for (zone zone = 0; zone < ZONES; zone++)
        for (span *each = unlist_up_to(&lane->free[zone], newest), *next; each; each = next) {
            next = each->next;
            deposit(heap, each, &heap->lanes.common, 0);
        }
}

void tiling_disown_vacancies(heap *heap, lane *lane) {
    for (zone zone = 0; zone < MAPPED_ZONES; zone++)
        for (span *each = unlist_up_to(&lane->vacant[zone], 0), *next; each; each = next) {
            next = each->next;
            file_vacancy(heap, each, &heap->lanes.common);
        }
}

void tiling_close_seams(heap *heap) {
    for (lane *lane = heap->lanes.all; lane && heap->has_seams; lane = lane->next)
        for (zone zone = 0; zone < ZONES; zone++)
            for (span *each = unlist_up_to(&lane->free[zone], UINT64_MAX), *next; each;
                 each = next) {
                next = each->next;
                deposit(heap, each, lane, each->stamp);
            }
    heap->has_seams = false;
}
