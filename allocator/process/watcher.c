#include "process/watcher.h"

#include "insight/ledger.h"
#include "insight/trace.h"
#include "insight/warning.h"
#include "policy/headroom.h"
#include "snug_trace.h"

static _Atomic uint64_t last_step;

void snug_trace_stop_after(uint64_t steps) { last_step = steps; }

static void end_steps(const heap *heap, uint64_t count) {
    static _Atomic uint64_t seen[MAX_DEVICES];
    trace_event(RECORD_STEP, heap->ordinal, 0, 0, count);
    uint64_t last = last_step;
    if (last && atomic_fetch_add(&seen[heap->ordinal], count) + count >= last)
        snug_trace_stop_job();
}

static void born(heap *heap, span *block) {
    device *device = device_of(heap);
    if (heap->usage.allocations % BIRTHS_PER_SAMPLE == 1)
        timeline_note(&device->timeline, block->born);
    if (headroom_is_due(&device->budget, heap)) heap_set_detour(heap, DETOUR_UPKEEP, true);
    block->lifetime_key = UNTRACKED;
    uint64_t steps_ended = ledger_born(heap, block);
    if (steps_ended) end_steps(heap, steps_ended);
    trace_event(RECORD_ALLOC, heap->ordinal, block->lane->number, block->address,
                block->requested | (uint64_t)block->site << TRACE_SITE_SHIFT);
}

static void dying(heap *heap, const span *block) {
    const device *device = device_of(heap);
    if (block->site) ledger_dying(heap, block);
    if (!heap->watched) return;
    if (heap->watched & ~WATCHED_FOR_TRACE) {
        MAPPINGS_EACH (each, &heap->backing, block->region, block->address, span_end(block))
            each->handle->freed_at = heap->lanes.clock;
    }
    if (device->overflow.lifetimes && block->lifetime_key != UNTRACKED)
        lifetimes_end(device->overflow.lifetimes, block, heap->backing.own.is_host);
    trace_event(RECORD_FREE, heap->ordinal, block->lane->number, block->address, block->requested);
}

const heap_watcher device_watcher = {born, dying};

void watcher_note_held(device *device) {
    const heap *heap = &device->heap;
    warning_give_if_due(heap);
    if (heap->backing.own.is_host || heap->backing.held.current == device->traced_held) return;
    device->traced_held = heap->backing.held.current;
    trace_event(RECORD_HELD, heap->ordinal, 0, 0, device->traced_held);
}
