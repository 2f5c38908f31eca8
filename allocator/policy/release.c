#include "policy/release.h"

#include "heap/frees.h"
#include "policy/fill.h"
#include "policy/segments.h"
#include "policy/waiting.h"

snug_status release_found_unlocking(idle_search *search, zone from, zone to) {
    heap *heap = search->heap;
    idle_search releasing = *search;
    idle_count_loose(search);
    for (zone zone = to; zone-- > from;) TRY(idle_loosen_zone(search, zone));
    for (handle *each = heap->backing.loose, *next; each && releasing.found < releasing.wanted;
         each = next) {
        next = each->next;
        bool leaves_lock = each->source->may_block;
        if ((leaves_lock && to <= MAPPED_ZONES) || !idle_admits_loose(&releasing, each)) continue;
        releasing.found += each->size;
        TRY(backing_release_unlocking(&heap->backing, &heap->lock, each));
        if (leaves_lock) next = heap->backing.loose;
    }
    return SNUG_OK;
}

snug_status release_settled_unlocking(heap *heap, uint64_t target, uint64_t floor) {
    TRY(frees_settle(heap));
    uint64_t held = heap->backing.held.current - heap->backing.releasing;
    if (held <= max_of(target, floor)) return SNUG_OK;
    return release_found_unlocking(&(idle_search){.heap = heap,
                                                  .wanted = held - max_of(target, floor),
                                                  .most = held - floor,
                                                  .thorough = true},
                                   0, ZONES);
}

snug_status release_unused(heap *heap, uint64_t since, uint64_t bytes) {
    uint64_t spare = minus_or_zero(heap->backing.held.current - heap->backing.releasing,
                                   heap->limits.preallocated);
    TRY(frees_settle(heap));
    return release_found_unlocking(&(idle_search){.heap = heap,
                                                  .wanted = min_of(bytes, spare),
                                                  .most = spare,
                                                  .unused_since = since,
                                                  .thorough = true},
                                   0, MAPPED_ZONES);
}

static snug_status unmap_settled_aliases(heap *heap) {
    for (mapping *stale = heap->backing.stale, *next; stale; stale = next) {
        next = stale->next;
        if (mapping_is_settled(&heap->lanes, stale) && !is_segment(stale->region))
            TRY(backing_unmap(&heap->backing, stale));
    }
    return SNUG_OK;
}

static snug_status wait_and_release(wait *wait, uint64_t keep) {
    heap *heap = wait->heap;
    while (!wait_is_over(wait)) TRY(wait_for_progress_unlocking(wait));
    uint64_t limit = heap_limit(heap);
    TRY(release_settled_unlocking(heap, min_of(keep, limit),
                                  min_of(heap->limits.preallocated, limit)));
    return release_settled_unlocking(heap, limit, 0);
}

snug_status release_trim_unlocking(heap *heap, budget *budget, uint64_t keep) {
    uint64_t held = heap->backing.held.current;
    wait wait;
    if (held <= min_of(heap_limit(heap), max_of(keep, heap->limits.preallocated))) return SNUG_OK;
    snug_status status = wait_begin(&wait, heap, budget, libc.now_ns() + WAIT_DEADLINE_NS);
    if (status == SNUG_OK) status = wait_and_release(&wait, keep);
    wait_end(&wait);
    TRY(status);
    TRY(unmap_settled_aliases(heap));
    budget_note_trim(budget, heap);
    messages_log(LOG_INFO, "GPU %d: trimmed from %s to %s", heap->ordinal, SIZE_TEXT(held),
                 SIZE_TEXT(heap->backing.held.current));
    if (!wait.timed_out) return SNUG_OK;
    return FAIL(SNUG_ERROR_TIMEOUT,
                "GPU %d has not finished its work, so some cached memory is still held",
                heap->ordinal);
}

snug_status release_preallocate_unlocking(heap *heap, budget *budget) {
    uint64_t missing = minus_or_zero(heap->limits.preallocated, heap->backing.held.current);
    room room;
    span *added;
    if (!missing) return SNUG_OK;
    TRY(budget_room(heap, &heap->backing.own, &room));
    missing = min_of(round_up(missing, heap_granule(heap)), room.outside_headroom);
    if (!missing) return SNUG_OK;
    if (heap_grows_mapped(heap)) return fill_ahead(heap, budget, missing);
    return segments_add_unlocking(heap, &heap->lanes.common, ZONE_LARGE_SEGMENTS, missing, &added);
}
