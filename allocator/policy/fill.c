#include "policy/fill.h"

/* Unmapped addresses: those up to `end` need memory, and a handle may reach on to `limit`. */
typedef struct {
    uint64_t address, end, limit;
} hole;

snug_status fill_allowance(fill *fill, uint64_t *bytes) {
    heap *heap = fill->heap;
    if (!fill->measured) {
        TRY(budget_room(&heap->budget, &heap->backing, &fill->room));
        fill->measured = true;
    }
    *bytes = fill->growth == GROW_INTO_HEADROOM ? fill->room.all : fill->room.polite;
    return SNUG_OK;
}

static bool is_available(const fill *fill, const handle *handle) {
    return handle->survey == fill->survey.number && handle->claim != fill->claim &&
           (fill->aliasing || idle_is_settled(fill->heap, handle));
}

static mapping *mapping_at(const fill *fill, const region *region, uint64_t address) {
    return address < region->top ? backing_mapping_at(&fill->heap->backing, region, address) : NULL;
}

static uint64_t past(const fill *fill, const mapping *mapping, uint64_t address) {
    return mapping ? mapping_end(mapping) : address + fill->heap->backing.granule;
}

static uint64_t block_end(const fill *fill, uint64_t start) {
    return round_up(start + fill->size, fill->heap->backing.granule);
}

/* Gives the idle bytes that the claim takes. */
static uint64_t claim(const fill *fill, const mapping *place) {
    place->handle->claim = fill->claim;
    place->handle->destination = place;
    return place->handle->survey == fill->survey.number ? place->handle->size : 0;
}

static bool is_claimed(const fill *fill, const mapping *place) {
    return place->handle->claim == fill->claim && place->handle->destination == place;
}

static uint64_t count_gaps(const lane *lane) {
    uint64_t count = 0;
    INDEX_EACH (each, &lane->free[ZONE_LARGE], PLAIN_HANDLE_BYTES) count++;
    return count;
}

snug_status fill_plan(fill *fill, const region *region, uint64_t start) {
    heap *heap = fill->heap;
    uint64_t end = block_end(fill, start), claimed = 0, missing = 0, allowance;
    const mapping *place;
    if (!fill->surveyed) fill->survey = idle_survey(heap, fill->lane, !fill->aliasing);
    fill->surveyed = true;
    fill->claim = ++heap->surveys;
    fill->blocked_until = 0;
    /* Active mappings come first: a handle can be under the block only once. */
    for (uint64_t address = start; address < end; address = past(fill, place, address))
        if ((place = mapping_at(fill, region, address)) && mapping_is_active(place))
            claimed += claim(fill, place);
    for (uint64_t address = start; address < end; address = past(fill, place, address)) {
        place = mapping_at(fill, region, address);
        if (place && mapping_is_active(place)) continue;
        uint64_t size = min_of(past(fill, place, address), end) - address;
        bool removable = !place || mapping_is_settled(&heap->lanes, place);
        bool revivable = place && place->accessible && is_available(fill, place->handle);
        if (revivable)
            claimed += claim(fill, place);
        else if (removable)
            missing += size;
        else
            fill->blocked_until = mapping_end(place);
    }
    if (fill->blocked_until) return SNUG_ERROR_OUT_OF_MEMORY;
    if (!missing) return SNUG_OK;
    TRY(fill_allowance(fill, &allowance));
    fill->gaps = count_gaps(fill->lane);
    budget_note_miss(&heap->budget, fill->size, &heap->usage);
    if (fill->growth == GROW_FREELY)
        fill->slack = budget_slack(&heap->budget, &heap->backing, &heap->usage);
    return missing + claimed <= fill->survey.bytes + allowance ? SNUG_OK : SNUG_ERROR_OUT_OF_MEMORY;
}

static handle *first_available(fill *fill, unsigned order) {
    handle **first = &fill->survey.by_order[order];
    while (*first && !is_available(fill, *first)) *first = (*first)->next_idle;
    return *first;
}

/* The largest idle handle that the hole needs in whole, unless one that reaches past its end saves
 * several mappings. */
static handle *pick_idle(fill *fill, const hole *hole, bool may_overshoot) {
    const backing *backing = &fill->heap->backing;
    uint64_t wanted = hole->end - hole->address;
    unsigned order = idle_order(backing, wanted),
             widest = idle_order(backing, hole->limit - hole->address);
    handle *within = NULL, *beyond = NULL;
    for (unsigned each = order + 1; each-- > 0 && !within;) within = first_available(fill, each);
    if (within && 2 * within->size >= wanted) return within;
    for (unsigned each = order + 1; may_overshoot && each <= widest && !beyond; each++)
        beyond = first_available(fill, each);
    return beyond ? beyond : within;
}

static snug_status create(fill *fill, const hole *hole, uint64_t allowance, handle **created) {
    backing *backing = &fill->heap->backing;
    uint64_t size = hole->end - hole->address;
    if (fill->growth == GROW_FREELY && zone_of(fill->size) == ZONE_LARGE)
        size = max_of(size, budget_growth_bytes(backing));
    size = min_of(
        min_of(size, hole->limit - hole->address),
        min_of(allowance, budget_handle_bytes(backing, &fill->room, fill->size, fill->gaps)));
    size = backing->granule << idle_order(backing, size);
    snug_status status;
    while ((status = backing_create(backing, size, created)) == SNUG_ERROR_OUT_OF_MEMORY &&
           size > backing->granule)
        size /= 2;
    TRY(status);
    fill->room.all -= size;
    fill->room.polite = minus_or_zero(fill->room.polite, size);
    fill->slack = minus_or_zero(fill->slack, size);
    return SNUG_OK;
}

/* With no idle handle that fits the hole, one that is too large makes room. */
static snug_status destroy_one(fill *fill) {
    for (unsigned order = 0; order < HANDLE_ORDERS; order++)
        for (handle **link = &fill->survey.by_order[order]; *link; link = &(*link)->next_idle) {
            handle *each = *link;
            if (!is_available(fill, each) || !idle_is_settled(fill->heap, each)) continue;
            *link = each->next_idle;
            fill->measured = false;
            return idle_destroy(fill->heap, each);
        }
    return SNUG_ERROR_OUT_OF_MEMORY;
}

static snug_status obtain(fill *fill, const hole *hole, handle **obtained) {
    const heap *heap = fill->heap;
    for (;;) {
        uint64_t allowance;
        TRY(fill_allowance(fill, &allowance));
        bool grows =
            hole->end - hole->address <= min_of(fill->slack, allowance) && !heap->backing.loose;
        /* A few small blocks would pin a large handle, which only memory that is kept anyway can
         * afford. */
        bool may_overshoot = zone_of(fill->size) == ZONE_LARGE || !allowance ||
                             heap->backing.held.current <= heap->budget.preallocated;
        bool moves = !grows && fill->growth != GROW_ONLY;
        if (moves && (*obtained = pick_idle(fill, hole, may_overshoot))) return SNUG_OK;
        if (!allowance) {
            TRY(moves ? destroy_one(fill) : SNUG_ERROR_OUT_OF_MEMORY);
            continue;
        }
        /* Without a trade, small handles for odd holes would add up over a long run. */
        if (moves && may_overshoot && budget_has_surplus(&heap->budget, &heap->backing)) {
            snug_status traded = destroy_one(fill);
            if (traded != SNUG_ERROR_OUT_OF_MEMORY) TRY(traded);
        }
        return create(fill, hole, allowance, obtained);
    }
}

static snug_status install(fill *fill, handle *handle, span *target, uint64_t address) {
    heap *heap = fill->heap;
    mapping *fresh;
    if (address + handle->size > target->region->top)
        TRY(heap_raise_top(heap, fill->lane, target->region, address + handle->size, &target));
    TRY(fill->aliasing ? idle_fence(heap, handle) : idle_unmap(heap, handle));
    TRY(backing_map(&heap->backing, handle, target->region, address, &fresh));
    idle_activate(heap, fresh, target);
    return SNUG_OK;
}

/* Unmaps the aliases that are in the way, from the hole's address on, and finds where it ends. */
static snug_status clear(const fill *fill, const span *target, uint64_t end, hole *hole) {
    const region *region = target->region;
    uint64_t bound =
        target->after->state == SPAN_TOP ? region->base + region->size : span_end(target);
    bound = min_of(bound, end + LARGEST_HANDLE_BYTES);
    for (hole->limit = hole->address; hole->limit < bound;) {
        mapping *place = mapping_at(fill, region, hole->limit);
        if (place && (hole->limit >= end || is_claimed(fill, place))) break;
        hole->limit = past(fill, place, hole->limit);
        if (place) TRY(backing_unmap(&fill->heap->backing, place));
    }
    hole->end = min_of(end, hole->limit);
    return SNUG_OK;
}

static snug_status fill_up_to(fill *fill, span *target, uint64_t end) {
    for (uint64_t address = target->address; address < end;) {
        mapping *place = mapping_at(fill, target->region, address);
        if (place && is_claimed(fill, place)) {
            if (!mapping_is_active(place)) {
                TRY(idle_fence(fill->heap, place->handle));
                idle_activate(fill->heap, place, target);
            }
            address = mapping_end(place);
            continue;
        }
        hole hole = {.address = address};
        TRY(clear(fill, target, end, &hole));
        while (hole.address < hole.end) {
            handle *handle;
            TRY(obtain(fill, &hole, &handle));
            TRY(install(fill, handle, target, hole.address));
            hole.address += handle->size;
        }
        address = hole.address;
    }
    return SNUG_OK;
}

snug_status fill_span(fill *fill, span *target) {
    snug_status status = fill_up_to(fill, target, block_end(fill, target->address));
    fill->surveyed = false;
    fill->misfit |= status == SNUG_ERROR_OUT_OF_MEMORY;
    uint64_t address = target->address + target->ready;
    for (const mapping *place; address < span_end(target) &&
                               (place = mapping_at(fill, target->region, address)) &&
                               mapping_is_active(place);)
        address = mapping_end(place);
    target->ready = min_of(address, span_end(target)) - target->address;
    return status;
}
