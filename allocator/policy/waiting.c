#include "policy/waiting.h"

#include "heap/frees.h"
#include "heap/tiling.h"

enum { FIRST_PAUSE_NS = 2000, LONGEST_PAUSE_NS = 500000, CHECK_INTERRUPTS_AFTER_NS = 100000000 };

static bool (*_Atomic is_interrupted)(void);

void snug_set_interrupt_check(bool (*interrupted)(void)) { is_interrupted = interrupted; }

snug_status wait_begin(wait *wait, heap *heap, budget *budget, uint64_t deadline) {
    *wait = (__typeof__(*wait)){heap,          budget,   heap->lanes.clock++,
                                libc.now_ns(), deadline, .pause = FIRST_PAUSE_NS};
    budget->waiting_calls++;
    heap->sealed_below = wait->stamp + 1;
    return lanes_mark(&heap->lanes);
}

void wait_end(wait *wait) {
    if (--wait->budget->waiting_calls) return;
    wait->heap->sealed_below = 0;
    tiling_close_seams(wait->heap);
}

bool wait_is_over(const wait *wait) {
    return wait->timed_out || !lanes_outstanding(&wait->heap->lanes, wait->stamp);
}

static uint64_t progress(const wait *wait) {
    uint64_t sum = 0;
    for (const lane *lane = wait->heap->lanes.all; lane; lane = lane->next)
        sum += min_of(lane->fence.passed, wait->stamp);
    return sum;
}

static snug_status pause_unlocking(wait *wait, uint64_t waited) {
    static atomic_bool said;
    bool (*check)(void) = waited >= CHECK_INTERRUPTS_AFTER_NS ? is_interrupted : NULL;
    wait->budget->waits += !wait->counted;
    wait->counted = true;
    lock_release(&wait->heap->lock);
    if (waited >= WAIT_DEADLINE_NS && !atomic_exchange(&said, true))
        messages_log(
            LOG_ERROR,
            "GPU %d is full, and the memory that has been freed is still in use by a kernel "
            "or a collective that has run for 20 s. Waiting for it",
            wait->heap->ordinal);
    libc.sleep_ns(wait->pause);
    bool interrupted = check && check();
    lock_acquire(&wait->heap->lock);
    wait->pause = min_of(2 * wait->pause, LONGEST_PAUSE_NS);
    return interrupted ? FAIL(SNUG_ERROR_INTERRUPTED, "the wait for GPU %d was interrupted",
                              wait->heap->ordinal)
                       : SNUG_OK;
}

snug_status wait_for_progress_unlocking(wait *wait) {
    for (uint64_t before = progress(wait);;) {
        TRY(frees_settle(wait->heap));
        if (progress(wait) != before || wait_is_over(wait)) return SNUG_OK;
        uint64_t now = libc.now_ns();
        if ((wait->timed_out = now >= wait->deadline)) return SNUG_OK;
        TRY(pause_unlocking(wait, now - wait->began_at));
    }
}
