#include "insight/ledger.h"

enum { MARK_SHARE = 64 }; /* of the device, or of its limit */

static snug_origin (*_Atomic locator)(void);
static _Atomic(ledger *) ledgers[MAX_DEVICES];

snug_locator snug_set_locator(snug_locator locate) { return atomic_exchange(&locator, locate); }

ledger *ledger_of_gpu(int ordinal) { return ledgers[ordinal]; }

snug_origin ledger_locate(void) {
    snug_origin (*locate)(void) = locator;
    return locate ? locate() : (snug_origin){0};
}

static ledger *open_ledger(int ordinal) {
    ledger *found = ledgers[ordinal], *fresh = found ? NULL : libc.calloc(1, sizeof *fresh);
    if (fresh && atomic_compare_exchange_strong(&ledgers[ordinal], &found, fresh)) return fresh;
    if (fresh) libc.free(fresh);
    return found;
}

/* The small blocks' bytes are cut into stretches of SAMPLE_BYTES, and the block that covers one
 * byte of each is sampled. That byte varies, or a loop could keep showing the same block. */
static bool is_sampled(heap *heap, const span *block) {
    uint64_t allocated = heap->usage.allocated;
    if (block->size >= SAMPLE_BYTES) {
        heap->sampling.chosen += block->size;
        heap->sampling.stretch_end += block->size;
        return true;
    }
    if (allocated <= heap->sampling.chosen) return false;
    uint64_t start = max_of(heap->sampling.stretch_end, minus_or_zero(allocated, SAMPLE_BYTES));
    heap->sampling.chosen = start + (scramble(scramble(allocated) >> 32) >> 32) % SAMPLE_BYTES;
    heap->sampling.stretch_end = start + SAMPLE_BYTES;
    return true;
}

static void end_steps(ledger *ledger, heap *heap, uint64_t count) {
    const growth *growth = &ledger->growth;
    growth_end_steps(&ledger->growth, count);
    uint64_t stride = heap_limit(heap) / MARK_SHARE;
    if (growth->last_peak + 2 * stride < ledger->marks[0].peak) ledger->marks[0] = (peak_mark){0};
    if (ledger->warned || growth->last_peak < ledger->marks[0].peak + stride) return;
    ledger->marks[1] = ledger->marks[0];
    ledger->marks[0] = (peak_mark){growth->steps, growth->last_peak};
    if (heap->backing.own.is_host || growth_piled(growth, false) < 2 * stride) return;
    ledger->warning_due = true;
    heap_set_detour(heap, DETOUR_UPKEEP, true); /* only a cold call may ask the driver for room */
}

uint64_t ledger_born(heap *heap, span *block) {
    if (!locator) { /* so ask again only at the heap's next routine call */
        heap->sampling.due_at = UINT64_MAX;
        return 0;
    }
    bool sampled = is_sampled(heap, block);
    /* Any large block must pass this too. */
    heap->sampling.due_at = min_of(heap->sampling.chosen, heap->usage.allocated + SAMPLE_BYTES - 1);
    if (!sampled) return 0;
    snug_origin origin = ledger_locate();
    ledger *ledger = origin.site ? open_ledger(heap->ordinal) : NULL;
    if (!ledger) return 0;
    const site *site = sites_at(block->site = origin.site);
    lock_acquire(&ledger->lock);
    block_counts *each = ledger->blocks;
    each[heap->backing.own.is_host] =
        (block_counts){heap->usage.allocations - heap->blocks.count, heap->blocks.count};
    block_counts both = {each[0].freed + each[1].freed, each[0].live + each[1].live};
    uint64_t ended = loops_note(&ledger->loops, &origin, block->size, both);
    if (ended) end_steps(ledger, heap, ended);
    growth_add(&ledger->growth, site->line, site->role, sample_weight(block->size));
    lock_release(&ledger->lock);
    return ended;
}

void ledger_dying(const heap *heap, const span *block) {
    ledger *ledger = ledgers[heap->ordinal];
    lock_acquire(&ledger->lock);
    growth_remove(&ledger->growth, sites_at(block->site)->line, sample_weight(block->size));
    lock_release(&ledger->lock);
}
