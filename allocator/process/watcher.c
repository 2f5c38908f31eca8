#include "process/watcher.h"

#include "insight/trace.h"
#include "policy/headroom.h"

static void born(heap *heap, span *block) {
    device *device = device_of(heap);
    if (heap->usage.allocations % BIRTHS_PER_SAMPLE == 1)
        timeline_note(&device->timeline, block->born);
    if (headroom_is_due(&device->budget, heap)) heap_set_detour(heap, DETOUR_UPKEEP, true);
    block->lifetime_key = UNTRACKED;
    trace_event(RECORD_ALLOC, heap->ordinal, block->lane->number, block->address, block->requested);
}

static void dying(heap *heap, const span *block) {
    const device *device = device_of(heap);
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
    if (heap->backing.own.is_host || heap->backing.held.current == device->traced_held) return;
    device->traced_held = heap->backing.held.current;
    trace_event(RECORD_HELD, heap->ordinal, 0, 0, device->traced_held);
}
