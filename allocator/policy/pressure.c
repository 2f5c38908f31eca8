#include "policy/pressure.h"

#include "insight/out_of_memory.h"
#include "insight/trace.h"
#include "policy/placement.h"
#include "policy/pool.h"

#define SHORT_DEADLINE_NS 250000000ULL
enum { FIRST_PAUSE_NS = 2000, LONGEST_PAUSE_NS = 500000, WAIT_ROUNDS = 16 };

/* Waits, with the lock left, for all that was freed before it began. */
typedef struct wait {
    uint64_t stamp, deadline, pause;
    bool counted;
} wait;

static snug_status wait_begin(heap *heap, wait *wait, uint64_t deadline) {
    *wait =
        (struct wait){.stamp = heap->lanes.clock++, .deadline = deadline, .pause = FIRST_PAUSE_NS};
    heap->waiting_calls++;
    heap->sealed_below = wait->stamp + 1;
    return lanes_mark(&heap->lanes, NULL);
}

static void wait_end(heap *heap) {
    if (--heap->waiting_calls) return;
    heap->sealed_below = 0;
    for (lane *lane = heap->lanes.all; lane; lane = lane->next) heap_rejoin(heap, lane);
}

static uint64_t progress(const lanes *lanes, uint64_t stamp) {
    uint64_t sum = 0;
    for (const lane *lane = lanes->all; lane; lane = lane->next)
        sum += min_of(lane->fence.passed, stamp);
    return sum;
}

/* Returns once a stream has come further. SNUG_ERROR_TIMEOUT has no message yet. */
static snug_status wait_for_progress(heap *heap, wait *wait) {
    uint64_t before = progress(&heap->lanes, wait->stamp);
    for (;;) {
        TRY(heap_settle(heap, NULL));
        if (progress(&heap->lanes, wait->stamp) != before ||
            !lanes_outstanding(&heap->lanes, wait->stamp))
            return SNUG_OK;
        if (libc.now_ns() >= wait->deadline) return SNUG_ERROR_TIMEOUT;
        heap->waits += !wait->counted;
        wait->counted = true;
        lock_release(&heap->lock);
        libc.sleep_ns(wait->pause);
        lock_acquire(&heap->lock);
        wait->pause = min_of(2 * wait->pause, LONGEST_PAUSE_NS);
    }
}

snug_status pressure_take(request *request, span *source) {
    heap *heap = request->heap;
    if (!source || source->ready < request->size) return SNUG_ERROR_OUT_OF_MEMORY;
    /* Other threads may have used the account up during a wait. */
    if (!account_allows(&heap->accounts[request->account], request->size))
        return SNUG_ERROR_OUT_OF_MEMORY;
    TRY(span_reserve(&heap->spans, 1));
    TRY(block_table_reserve(&heap->blocks));
    request->block = heap_take(heap, source, request->lane, request->requested, request->account);
    lane_hold(request->lane);
    return SNUG_OK;
}

static snug_status take_from(request *request, const lane *source) {
    return pressure_take(request, index_find(&source->free[zone_of(request->size)], request->size));
}

static bool moves_unsettled(const heap *heap) {
    return heap->aliasing && heap->backing.virtual_memory;
}

/* A busy stream's free spans never settle, so shared memory that it adopts is lost to the others,
 * which then grow, again and again. While there is a surplus, a block therefore comes from one lane
 * that has enough idle memory, and the lanes stay apart. */
static bool serves_alone(const request *request, const lane *source) {
    heap *heap = request->heap;
    const lane *shared = &heap->lanes.shared;
    return moves_unsettled(heap) && request->lane != shared && lane_has_free(shared) &&
           budget_has_surplus(&heap->budget, &heap->backing) &&
           idle_survey(heap, source, false).bytes >= request->size;
}

static snug_status take_cached(request *request) {
    UNLESS_SHORT(take_from(request, request->lane));
    if (zone_of(request->size) == ZONE_LARGE && serves_alone(request, request->lane))
        return SNUG_ERROR_OUT_OF_MEMORY;
    return take_from(request, &request->heap->lanes.shared);
}

static lane *lane_to_assemble_in(const request *request, growth growth) {
    lane *own = request->lane, *shared = &request->heap->lanes.shared;
    if (growth == GROW_FREELY && serves_alone(request, own)) return own;
    if (growth == GROW_FREELY && serves_alone(request, shared)) return shared;
    heap_adopt_shared(request->heap, own);
    return own;
}

static snug_status assemble(request *request, growth growth) {
    span *source;
    lane *lane = lane_to_assemble_in(request, growth);
    TRY(placement_find(request->heap, lane, request->size, growth, &request->patient, &source));
    snug_status status = pressure_take(request, source);
    if (status != SNUG_OK) heap_rejoin(request->heap, lane);
    return status;
}

static snug_status attempt(request *request, growth growth) {
    heap *heap = request->heap;
    TRY(heap_settle(heap, request->lane));
    UNLESS_SHORT(take_cached(request));
    /* The pieces of a block must join, whatever their age. */
    uint64_t sealed_below = heap->sealed_below;
    heap->sealed_below = 0;
    if (sealed_below) heap_rejoin(heap, request->lane);
    snug_status status = assemble(request, growth);
    if (heap->waiting_calls) heap->sealed_below = max_of(heap->sealed_below, sealed_below);
    return status;
}

static snug_status attempt_while_waiting(request *request, growth growth, uint64_t deadline) {
    heap *heap = request->heap;
    wait wait;
    bool was_patient = request->patient;
    if (request->never_waits) return SNUG_ERROR_OUT_OF_MEMORY;
    snug_status status = wait_begin(heap, &wait, deadline);
    while (status == SNUG_OK && !request->block) {
        status = wait_for_progress(heap, &wait);
        bool last = !lanes_outstanding(&heap->lanes, wait.stamp);
        if (status == SNUG_OK) status = attempt(request, growth);
        if (status == SNUG_ERROR_OUT_OF_MEMORY && !last && was_patient == request->patient)
            status = SNUG_OK;
    }
    wait_end(heap);
    request->timed_out = status == SNUG_ERROR_TIMEOUT;
    return request->timed_out ? SNUG_ERROR_OUT_OF_MEMORY : status;
}

/* The most that waiting for the device could add to what the lane can use now. */
static uint64_t out_of_reach(heap *heap, const lane *taker) {
    uint64_t bytes = heap->pending;
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (lane != taker || !moves_unsettled(heap)) bytes += idle_survey(heap, lane, false).bytes;
    return bytes;
}

/* Asks for other streams' idle memory, so that a later miss finds it settled. */
static snug_status mark_other_lanes(heap *heap, const lane *taker) {
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next) {
        if (lane == taker || !(lane_has_free(lane) || lane->first_awaited)) continue;
        TRY(lanes_mark(&heap->lanes, lane));
        if (heap->lanes.fence_every_stream) break;
    }
    return SNUG_OK;
}

static snug_status wait_briefly(request *request) {
    return attempt_while_waiting(request, GROW_POLITELY, libc.now_ns() + SHORT_DEADLINE_NS);
}

static snug_status take_all_there_is(request *request) {
    UNLESS_SHORT(attempt(request, GROW_INTO_HEADROOM));
    /* Other threads free memory during a wait, which takes another to settle. */
    uint64_t deadline = libc.now_ns() + WAIT_DEADLINE_NS;
    request->timed_out = false;
    for (int round = 0; round < WAIT_ROUNDS && !request->timed_out; round++) {
        UNLESS_SHORT(attempt_while_waiting(request, GROW_INTO_HEADROOM, deadline));
        if (!out_of_reach(request->heap, request->lane)) break;
    }
    return SNUG_ERROR_OUT_OF_MEMORY;
}

static snug_status try_everything(request *request) {
    heap *heap = request->heap;
    budget *budget = &heap->budget;
    UNLESS_SHORT(take_cached(request));
    if (request->lane != &heap->lanes.shared)
        TRY(fence_check_not_capturing(request->lane->fence.stream));
    if (heap->backing.held.current > budget_limit(budget)) {
        TRY(lanes_mark(&heap->lanes, NULL));
        TRY(idle_release(heap, budget_limit(budget), 0));
    }
    if (heap->usage.live + request->size > budget_limit(budget)) return SNUG_ERROR_OUT_OF_MEMORY;

    uint64_t high_water = budget->high_water;
    budget->high_water = max_of(high_water, heap->usage.live + request->size);
    TRY(mark_other_lanes(heap, request->lane));
    request->patient = true;
    UNLESS_SHORT(attempt(request, GROW_FREELY));
    if (request->patient) UNLESS_SHORT(wait_briefly(request));
    request->patient = false;
    UNLESS_SHORT(attempt(request, GROW_POLITELY));
    if (!request->never_waits && pool_has_reclaimable(heap)) {
        TRY(pool_reclaim(heap));
        UNLESS_SHORT(attempt(request, GROW_POLITELY));
    }

    room room;
    TRY(budget_room(budget, &heap->backing, &room));
    bool may_take_all = !request->spares_headroom &&
                        heap->usage.live + request->size <= heap->backing.held.current + room.all;
    bool has_fallback = request->spares_headroom || (may_take_all && room.all > room.polite);
    if (has_fallback && out_of_reach(heap, request->lane) + room.polite >= request->size)
        UNLESS_SHORT(wait_briefly(request));
    if (may_take_all) UNLESS_SHORT(take_all_there_is(request));
    budget->high_water = high_water;
    return SNUG_ERROR_OUT_OF_MEMORY;
}

snug_status pressure_admit(request *request) {
    heap *heap = request->heap;
    timeline_note(&heap->timeline, heap->usage.allocated);
    if (!heap->accounts[request->account].used) heap_open_account(heap, request->account);
    if (request->requested > heap->budget.device_bytes) return SNUG_ERROR_OUT_OF_MEMORY;
    request->size = heap_block_size(request->requested);
    return account_allows(&heap->accounts[request->account], request->size)
               ? SNUG_OK
               : SNUG_ERROR_OUT_OF_MEMORY;
}

snug_status pressure_conclude(const request *request, snug_status status) {
    if (status != SNUG_ERROR_OUT_OF_MEMORY) return status;
    request->heap->failures++;
    request->heap->accounts[request->account].failures++;
    trace_event(RECORD_FAILED, request->heap->ordinal, 0, 0, request->requested);
    return out_of_memory_explain(request->heap, request->account, request->requested,
                                 request->timed_out);
}

snug_status pressure_search(request *request) {
    heap *heap = request->heap;
    uint64_t held = heap->backing.held.current;
    lane_hold(request->lane);
    snug_status status = try_everything(request);
    lane_drop(request->lane);
    /* Handles that were given up to make ones of another size are replaced. The block is safe. */
    if (heap->backing.held.current < min_of(held, heap->budget.preallocated))
        (void)placement_preallocate(heap);
    if (heap->backing.held.current > held)
        messages_log(LOG_DEBUG, "GPU %d: grew to %s for a block of %s", heap->ordinal,
                     SIZE_TEXT(heap->backing.held.current), SIZE_TEXT(request->requested));
    return status;
}

snug_status pressure_trim(heap *heap, uint64_t keep) {
    budget *budget = &heap->budget;
    uint64_t limit = budget_limit(budget), held = heap->backing.held.current;
    wait wait;
    if (held <= min_of(limit, max_of(keep, budget->preallocated))) return SNUG_OK;
    snug_status status = wait_begin(heap, &wait, libc.now_ns() + WAIT_DEADLINE_NS);
    while (status == SNUG_OK && lanes_outstanding(&heap->lanes, wait.stamp))
        status = wait_for_progress(heap, &wait);
    bool timed_out = status == SNUG_ERROR_TIMEOUT;
    if (status == SNUG_OK || timed_out)
        status = idle_release(heap, min_of(keep, limit), min_of(budget->preallocated, limit));
    if (status == SNUG_OK && heap->backing.held.current > limit)
        status = idle_release(heap, limit, 0);
    wait_end(heap);
    TRY(status);
    TRY(idle_unmap_stale(heap, 0));
    budget->high_water = heap->usage.live;
    messages_log(LOG_INFO, "GPU %d: trimmed from %s to %s", heap->ordinal, SIZE_TEXT(held),
                 SIZE_TEXT(heap->backing.held.current));
    if (!timed_out) return SNUG_OK;
    return FAIL(SNUG_ERROR_TIMEOUT,
                "GPU %d has not finished its work, so some cached memory is still held",
                heap->ordinal);
}
