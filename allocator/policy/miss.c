#include "policy/miss.h"

#include "heap/frees.h"
#include "policy/fill.h"
#include "policy/headroom.h"
#include "policy/reclaim.h"
#include "policy/release.h"
#include "policy/rezoning.h"
#include "policy/segments.h"
#include "policy/waiting.h"

#define BRIEF_WAIT_NS 250000000ULL
enum { LANES_A_MISS = 8, WAIT_ROUNDS = 16 };

static bool is_foreign(const request *request) {
    return request->lane->pool && request->lane->pool->source.create;
}

bool miss_admit(request *request) {
    heap *heap = request->heap;
    if (!heap->accounts[request->account].used) heap_open_account(heap, request->account);
    if (request->requested > (is_foreign(request) ? LARGEST_SPAN : heap->limits.device_bytes))
        return false;
    request->size = heap_block_size(request->requested);
    unsigned band = band_of(request->size);
    request->zone = is_foreign(request) || request->takes_whole_segment ? segment_zone_of(band)
                                                                        : heap->zone_of_band[band];
    /* A pool's memory cannot move between zones, and the host's is slow to trade, so they have two.
     */
    if ((request->lane->pool || heap->backing.own.is_host) && band != ZONE_SMALL &&
        request->zone < MAPPED_ZONES)
        request->zone = ZONE_LARGE;
    return account_allows(&heap->accounts[request->account], request->size);
}

/* Memory that is held beyond a lowered limit must not become live. */
static bool is_within_limit(const request *request) {
    uint64_t limit = heap_limit(request->heap);
    return request_demand(request) <= limit ||
           (is_foreign(request) && limit >= request->heap->limits.device_bytes);
}

static snug_status take(request *request, span *source) {
    return is_within_limit(request) ? request_take(request, source) : SNUG_OK;
}

snug_status miss_take_cached(request *request) {
    const lane *lane = request->lane;
    return take(request, lane->pool ? index_find_best(&lane->free[request->zone], request->size)
                                    : heap_find(request->heap, lane, request->zone, request->size));
}

static snug_status borrow_from(request *request, zone zone) {
    return request->block || is_foreign(request) || request->takes_whole_segment ||
                   !is_within_limit(request)
               ? SNUG_OK
               : fill_borrow(request, zone);
}

/* Once the device is nearly full, the medium zones' scraps serve nothing else. Before that, a
 * medium block that would raise the peak fills a gap between larger ones. It leaves their last page
 * to them, or sizes that arrive in turn would end up interleaved. */
static snug_status take_scrap(request *request) {
    bool is_fine = request->zone == ZONE_FINE;
    if (!is_fine && (request->zone == ZONE_SMALL ||
                     request_demand(request) <= request->budget->since_trim.high_water))
        return SNUG_OK;
    for (zone zone = is_fine ? ZONE_LOWER_MEDIUM : request->zone + 1;
         zone <= ZONE_LARGE && !request->block; zone++) {
        span *scrap = heap_find_scrap(request->heap, request->lane, zone, request->size);
        if (scrap && (is_fine || span_end(scrap) < scrap->region->used_until))
            TRY(take(request, scrap));
    }
    return SNUG_OK;
}

static snug_status take_rezoned(request *request) {
    span *source;
    if (request->block) return SNUG_OK;
    TRY(rezoning_find(request, &source));
    return take(request, source);
}

/* After a switch from plain to mapped memory, idle segments make way. They cannot be remapped. */
static snug_status release_segments_unlocking(request *request) {
    heap *heap = request->heap;
    idle_search search = {.heap = heap, .wanted = UINT64_MAX, .thorough = true};
    if (request->zone >= MAPPED_ZONES || !heap->backing.segments || request->never_waits ||
        heap->pools.captures)
        return SNUG_OK;
    TRY(release_found_unlocking(&search, MAPPED_ZONES, ZONES));
    request->may_wait_help |= search.saw_unsettled;
    return SNUG_OK;
}

/* Free memory as it lies, and then memory that is moved or new. */
static snug_status attempt_unlocking(request *request, effort effort) {
    span *source = NULL;
    request->may_wait_help = request->heap->pending.bytes;
    TRY(miss_take_cached(request));
    if (request->zone < MAPPED_ZONES && request->size >= LEAST_WHOLE_BYTES && !request->lane->pool)
        TRY(borrow_from(request, ZONE_WHOLE));
    TRY(borrow_from(request, request->zone));
    TRY(take_scrap(request));
    TRY(take_rezoned(request));
    if (!request->block && effort.thorough) TRY(release_segments_unlocking(request));
    if (request->block || !is_within_limit(request)) return SNUG_OK;
    uint64_t held = request->heap->backing.held.current;
    TRY(request->zone < MAPPED_ZONES ? fill_build(request, effort)
                                     : segments_find_unlocking(request, effort, &source));
    if (effort.into_headroom && request->heap->backing.held.current > held)
        headroom_note_taken(request->budget, request->heap);
    return take(request, source);
}

static snug_status attempt_while_waiting_unlocking(request *request, effort effort,
                                                   uint64_t deadline) {
    wait wait;
    if (request->never_waits) return SNUG_OK;
    snug_status status = wait_begin(&wait, request->heap, request->budget, deadline);
    for (bool over = false; status == SNUG_OK && !request->block && !over;) {
        status = wait_for_progress_unlocking(&wait);
        over = wait_is_over(&wait);
        if (status == SNUG_OK) status = attempt_unlocking(request, effort);
    }
    wait_end(&wait);
    request->timed_out = wait.timed_out;
    return status;
}

/* ---- The stages. Each is tried only if those before it have found no block. ---- */

static snug_status catch_up(request *request) {
    heap *heap = request->heap;
    if (!request->lane->pool) TRY(fence_check_not_capturing(request->lane->fence.stream));
    TRY(lanes_catch_up(&heap->lanes, request->lane, LANES_A_MISS));
    frees_end_due(heap);
    return SNUG_OK;
}

static bool prefers_headroom(const request *request) {
    return !request->spares_headroom && budget_prefers_headroom(request->budget, request->heap);
}

static snug_status try_quickly(request *request) {
    return attempt_unlocking(request, (effort){.into_headroom = prefers_headroom(request)});
}

static snug_status try_thoroughly(request *request) {
    TRY(frees_settle(request->heap));
    return attempt_unlocking(request, (effort){.thorough = true});
}

static snug_status try_after_reclaiming(request *request) {
    if (request->never_waits || !reclaim_could_gain(request->heap)) return SNUG_OK;
    TRY(reclaim_unlocking(request->heap, NULL));
    return try_thoroughly(request);
}

static snug_status wait_briefly(request *request) {
    if (!request->may_wait_help) return SNUG_OK;
    return attempt_while_waiting_unlocking(request, (effort){.thorough = true},
                                           libc.now_ns() + BRIEF_WAIT_NS);
}

static const effort ALL_OUT = {.thorough = true, .exhaustive = true, .into_headroom = true};

static snug_status try_headroom(request *request) {
    return request->spares_headroom ? SNUG_OK : attempt_unlocking(request, ALL_OUT);
}

/* PyTorch and CuPy wait for as long as the device takes. XLA's collectives can wait for the very
 * thread that allocates, and so can a C program's kernels. */
static snug_status wait_to_the_end(request *request) {
    bool has_deadline =
        request->account != SNUG_ACCOUNT_PYTORCH && request->account != SNUG_ACCOUNT_CUPY;
    uint64_t deadline = has_deadline ? libc.now_ns() + WAIT_DEADLINE_NS : NO_DEADLINE;
    request->timed_out = false;
    if (request->spares_headroom) return SNUG_OK;
    /* The owner of such a context may have destroyed it, so this is left until all else has failed.
     */
    for (lane *lane = request->heap->lanes.all; lane; lane = lane->next)
        if (lane_owes_mark(lane) && !lane->green)
            (void)fence_mark(&lane->fence, &request->heap->lanes.clock);
    /* Other threads free memory during a wait, which takes another to settle. */
    for (int round = 0; round < WAIT_ROUNDS && !request->block && !request->timed_out &&
                        (!round || request->may_wait_help);
         round++)
        TRY(attempt_while_waiting_unlocking(request, ALL_OUT, deadline));
    return SNUG_OK;
}

/* All that is left are the parts of handles on which blocks of other sizes lie. */
static snug_status try_other_zones(request *request) {
    bool is_mapped = request->zone < MAPPED_ZONES;
    for (zone zone = is_mapped ? 0 : MAPPED_ZONES; zone < ZONES; zone++)
        if (zone != ZONE_WHOLE) TRY(borrow_from(request, zone));
    if (request->block || !is_mapped || request->lane->pool) return SNUG_OK;
    return take(request, index_find(&request->lane->free[ZONE_WHOLE], request->size));
}

static snug_status (*const stages[])(request *) = {
    miss_take_cached, catch_up,     try_quickly,     try_thoroughly, try_after_reclaiming,
    wait_briefly,     try_headroom, wait_to_the_end, try_other_zones};

/* A request that cannot fit takes nothing, and waits for nothing. */
static snug_status could_fit(const request *request, bool *fits) {
    const heap *heap = request->heap;
    room room = {0};
    *fits = is_within_limit(request);
    if (!*fits || is_foreign(request) || request_demand(request) <= heap->backing.held.current)
        return SNUG_OK;
    TRY(budget_room(heap, &heap->backing.own, &room));
    *fits =
        request_demand(request) <= heap->backing.held.current + heap->backing.incoming + room.all;
    return SNUG_OK;
}

static snug_status run_stages_unlocking(request *request) {
    heap *heap = request->heap;
    bool fits;
    if (heap->backing.held.current > heap_limit(heap) && !request->never_waits) {
        TRY(lanes_mark(&heap->lanes));
        TRY(release_settled_unlocking(heap, heap_limit(heap), 0));
    }
    TRY(could_fit(request, &fits));
    for (size_t stage = 0; fits && stage < COUNT(stages) && !request->block; stage++)
        TRY(stages[stage](request));
    return SNUG_OK;
}

snug_status miss_serve_unlocking(request *request) {
    heap *heap = request->heap;
    uint64_t held = heap->backing.held.current;
    lane_hold(request->lane);
    request->budget->calls_under_way++;
    snug_status status = run_stages_unlocking(request);
    request->budget->calls_under_way--;
    lane_drop(request->lane);
    if (request->block) budget_note_demand(request->budget, heap);
    /* Handles that were given up to make ones of another size are replaced. The block is safe. */
    if (heap->backing.held.current < min_of(held, heap->limits.preallocated))
        (void)release_preallocate_unlocking(heap, request->budget);
    if (heap->backing.held.current > held)
        messages_log(LOG_DEBUG, "GPU %d: grew to %s for a block of %s", heap->ordinal,
                     SIZE_TEXT(heap->backing.held.current), SIZE_TEXT(request->requested));
    return status;
}
