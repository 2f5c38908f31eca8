#include "heap/heap.h"
#include "insight/trace.h"

void heap_watch_held(heap *heap) {
    if (heap->backing.on_host || heap->backing.held.current == heap->traced_held) return;
    heap->traced_held = heap->backing.held.current;
    trace_event(RECORD_HELD, heap->ordinal, 0, 0, heap->traced_held);
}

void heap_watch_birth(heap *heap, span *block) {
    if (heap->usage.allocations % ALLOCATIONS_PER_POINT == 1)
        timeline_note(&heap->timeline, block->born);
    block->lifetime_key = UNTRACKED;
    trace_event(RECORD_ALLOC, heap->ordinal, block->lane->number, block->address, block->requested);
}

void heap_watch_death(heap *heap, const span *block) {
    if (heap->lifetimes && block->lifetime_key != UNTRACKED)
        lifetimes_end(heap->lifetimes, block, heap->backing.on_host);
    trace_event(RECORD_FREE, heap->ordinal, block->lane->number, block->address, block->requested);
}
