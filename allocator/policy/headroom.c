#include "policy/headroom.h"

#include "policy/release.h"

enum { FIRST_WINDOW_DEVICES = 4 };

static void start_window(budget *budget, const heap *heap) {
    uint64_t *window = &budget->headroom.window;
    *window = max_of(*window, FIRST_WINDOW_DEVICES * heap->limits.device_bytes);
    budget->headroom.due_at = heap->usage.allocated + *window;
}

void headroom_note_taken(budget *budget, const heap *heap) {
    if (!budget->headroom.due_at) start_window(budget, heap);
}

snug_status headroom_tend(budget *budget, heap *heap) {
    room room;
    if (!headroom_is_due(budget, heap)) return SNUG_OK;
    TRY(budget_room(heap, &heap->backing.own, &room));
    uint64_t owed = minus_or_zero(budget_headroom(heap), room.device_free),
             since = budget->headroom.watched_since;
    bool begins = owed && !since;
    heap_set_watched(heap, WATCHED_FOR_HEADROOM, begins);
    budget->headroom.watched_since = begins ? heap->lanes.clock++ : 0;
    budget->headroom.due_at = 0;
    if (since) budget->headroom.window *= 2;
    if (owed) start_window(budget, heap);
    if (!owed) return SNUG_OK;
    return begins ? lanes_mark(&heap->lanes) : release_unused(heap, since, owed);
}
