#include "policy/idle.h"

static void list(const backing *backing, survey *survey, handle *handle, span *idle_in) {
    handle->survey = survey->number;
    handle->idle_in = idle_in;
    struct handle **first = &survey->by_order[idle_order(backing, handle->size)];
    handle->next_idle = *first;
    *first = handle;
    survey->bytes += handle->size;
}

static void list_within(const backing *backing, survey *survey, span *free_span) {
    for (uint64_t at = free_span->address; at < span_end(free_span);) {
        mapping *mapping = backing_mapping_at(backing, free_span->region, at);
        at = mapping ? mapping_end(mapping) : at + backing->granule;
        if (mapping && mapping_is_active(mapping) && mapping->address >= free_span->address &&
            at <= span_end(free_span))
            list(backing, survey, mapping->handle, free_span);
    }
}

survey idle_survey(heap *heap, const lane *lane, bool only_settled) {
    survey survey = {.number = ++heap->surveys};
    for (zone zone = 0; zone < ZONES; zone++)
        INDEX_EACH (each, &lane->free[zone], heap->backing.granule) {
            if (lane->pinned ? !each->stamp : !only_settled || span_is_settled(&heap->lanes, each))
                list_within(&heap->backing, &survey, each);
        }
    for (handle *loose = heap->backing.loose; loose; loose = loose->next)
        list(&heap->backing, &survey, loose, NULL);
    return survey;
}

static bool in_use(const heap *heap, const handle *handle) {
    return handle->idle_in && !span_is_settled(&heap->lanes, handle->idle_in);
}

bool idle_is_settled(const heap *heap, const handle *handle) {
    for (const mapping *each = handle->mappings; each; each = each->sibling)
        if (!mapping_is_active(each) && !mapping_is_settled(&heap->lanes, each)) return false;
    return !in_use(heap, handle);
}

snug_status idle_fence(heap *heap, const handle *handle) {
    if (!in_use(heap, handle)) return SNUG_OK;
    lane *owner = handle->idle_in->lane;
    uint64_t stamp = handle->idle_in->stamp;
    /* So that the alias left behind settles. A transient lane was marked at each free. */
    if (stamp > owner->fence.separated) TRY(lanes_mark(&heap->lanes, owner));
    return fence_separate(&owner->fence, stamp, &heap->lanes.clock);
}

static void detach(heap *heap, handle *handle) {
    span *source = handle->idle_in;
    if (!source) return;
    source->ready = min_of(source->ready, handle->active->address - source->address);
    backing_deactivate(&heap->backing, handle, in_use(heap, handle) ? source->lane : NULL,
                       source->stamp);
    handle->idle_in = NULL;
}

void idle_activate(heap *heap, mapping *stale, span *target) {
    handle *handle = stale->handle;
    if (in_use(heap, handle)) target->stamp = max_of(target->stamp, handle->idle_in->stamp);
    detach(heap, handle);
    backing_activate(&heap->backing, stale);
    handle->survey = 0;
}

snug_status idle_unmap(heap *heap, handle *handle) {
    span *source = handle->idle_in;
    detach(heap, handle);
    if (source && is_segment(source->region)) {
        index_remove(&source->lane->free[source->zone], source);
        span_recycle(&heap->spans, source);
    }
    while (handle->mappings) TRY(backing_unmap(&heap->backing, handle->mappings));
    return SNUG_OK;
}

snug_status idle_destroy(heap *heap, handle *handle) {
    backing *backing = &heap->backing;
    TRY(idle_unmap(heap, handle));
    backing_begin_release(backing, handle);
    if (!backing->virtual_memory) lock_release(&heap->lock);
    snug_status status = backing_release(backing, handle);
    if (!backing->virtual_memory) lock_acquire(&heap->lock);
    backing_end_release(backing, handle, status == SNUG_OK);
    return status;
}

snug_status idle_release(heap *heap, uint64_t target, uint64_t floor) {
    backing *backing = &heap->backing;
    TRY(heap_settle(heap, NULL));
    survey survey = idle_survey(heap, &heap->lanes.shared, true);
    for (int order = HANDLE_ORDERS - 1; order >= 0; order--)
        for (handle *handle; (handle = survey.by_order[order]);) {
            uint64_t held = backing->held.current - backing->releasing;
            survey.by_order[order] = handle->next_idle;
            if (held <= target) return SNUG_OK;
            if (held - handle->size < floor || !idle_is_settled(heap, handle)) continue;
            TRY(idle_destroy(heap, handle));
            /* Other threads have had the lock. */
            if (!backing->virtual_memory) survey = idle_survey(heap, &heap->lanes.shared, true);
        }
    return SNUG_OK;
}

snug_status idle_unmap_stale(heap *heap, uint64_t kept) {
    for (mapping *stale = heap->backing.stale, *next; stale; stale = next) {
        next = stale->next;
        if (kept)
            kept--;
        else if (mapping_is_settled(&heap->lanes, stale))
            TRY(backing_unmap(&heap->backing, stale));
    }
    return SNUG_OK;
}
