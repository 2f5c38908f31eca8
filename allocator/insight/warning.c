#include "insight/warning.h"

#include "insight/holders.h"
#include "policy/budget.h"

#include <inttypes.h>

/* Many a healthy run gathers results for a while. So this waits until a pile has taken half of the
 * room that there was, and leaves alone what is known to be a cache. A loop that runs no model and
 * keeps much of what it allocates is loading data. */
static bool word_warning(words *words, const ledger *ledger, const heap *heap, uint64_t capacity) {
    const peak_mark *marks = ledger->marks;
    piles piles = piles_of(&ledger->growth, false);
    if (marks[0].peak >= capacity || !marks[1].step) return false;
    uint64_t room = capacity - marks[0].peak;
    if (piles.bytes - piles.cache_bytes < room) return false;
    bool runs_model = piles.largest[0].where.role || ledger->loops.layers.step_was_recorded;
    if (!runs_model && heap->usage.allocated < 3 * heap->usage.live) return false;
    double pace = (double)(marks[0].peak - marks[1].peak) / (double)(marks[0].step - marks[1].step);
    say(words,
        "live memory on GPU %d grows steadily, by %s a step, and at that pace will fill it in "
        "about %" PRIu64 " more steps. It has piled up ",
        heap->ordinal, SIZE_TEXT((uint64_t)pace), (uint64_t)((double)room / pace) + 1);
    say_piles(words, &piles);
    return true;
}

static COLD void consider(const heap *heap, ledger *ledger) {
    room room;
    words words = {.length = 0};
    if (budget_room(heap, &heap->backing.own, &room) != SNUG_OK) return;
    uint64_t capacity = heap->backing.held.current + room.all;
    lock_acquire(&ledger->lock);
    ledger->warned = word_warning(&words, ledger, heap, capacity);
    lock_release(&ledger->lock);
    if (ledger->warned) messages_log(LOG_ERROR, "%s", words.text);
}

void warning_give_if_due(const heap *heap) {
    ledger *ledger = heap->backing.own.is_host ? NULL : ledger_of_gpu(heap->ordinal);
    if (!ledger || !ledger->warning_due) return;
    ledger->warning_due = false;
    consider(heap, ledger);
}
