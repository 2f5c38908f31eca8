/* The calls on accounts. */
#include "policy/idle.h"
#include "process/devices.h"

static snug_status set_limit_and_unlock(device *device, snug_account account, uint64_t bytes) {
    device->heap.accounts[account].limit = bytes;
    heap_open_account(&device->heap, account);
    return devices_trim_and_unlock(device, SIZE_MAX);
}

snug_status snug_account_set_limit(snug_account account, int ordinal, size_t bytes) {
    device *device;
    TRY(devices_lock(ordinal, &device));
    return set_limit_and_unlock(device, account, bytes);
}

snug_status snug_account_set_fraction(snug_account account, int ordinal, double fraction) {
    device *device;
    if (!(fraction >= 0 && fraction <= 1))
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT, "a memory fraction lies between 0 and 1");
    TRY(devices_lock(ordinal, &device));
    return set_limit_and_unlock(
        device, account,
        fraction < 1 ? (uint64_t)(fraction * (double)device->heap.limits.device_bytes)
                     : SNUG_NO_LIMIT);
}

/* With overflow the peaks of two heaps are added, which gives an upper bound. */
static void add(snug_gauge *sum, const gauge *gauge) {
    snug_gauge part = gauge_read(gauge);
    *sum = (snug_gauge){sum->current + part.current, sum->peak + part.peak, sum->added + part.added,
                        sum->removed + part.removed};
}

static void add_figures(snug_account_figures *figures, const device *device, snug_account which) {
    const heap *heap = &device->heap;
    const account *account = &heap->accounts[which];
    figures->limit = min_of(figures->limit, account->limit);
    figures->failures += account->failures;
    figures->pending += heap->pending.bytes;
    figures->pending_blocks += heap->pending.blocks;
    figures->waits += device->budget.waits;
    add(&figures->held, &heap->backing.held);
    figures->held.current -= heap->backing.asleep;
    figures->held.removed += heap->backing.asleep;
    add(&figures->handles, &heap->backing.handles);
    for (int group = 0; group < SNUG_SIZE_GROUPS; group++) {
        add(&figures->live[group].blocks, &account->live[group].blocks);
        add(&figures->live[group].bytes, &account->live[group].bytes);
        add(&figures->live[group].requested, &account->live[group].requested);
    }
}

snug_status snug_account_stats(snug_account account, int ordinal, snug_account_figures *figures) {
    device *device;
    TRY(devices_find(ordinal, &device));
    for (*figures = (snug_account_figures){.limit = SNUG_NO_LIMIT}; device; device = device->host) {
        lock_acquire(&device->heap.lock);
        add_figures(figures, device, account);
        lock_release(&device->heap.lock);
    }
    return SNUG_OK;
}

static void reset(heap *heap, account *account, bool peaks) {
    for (gauges *live = account->live; live < account->live + SNUG_SIZE_GROUPS; live++) {
        gauge_reset(&live->blocks, peaks);
        gauge_reset(&live->bytes, peaks);
        gauge_reset(&live->requested, peaks);
    }
    gauge_reset(&heap->backing.held, peaks);
    gauge_reset(&heap->backing.handles, peaks);
    if (!peaks) account->failures = 0;
}

snug_status snug_account_reset(snug_account account, int ordinal, bool peaks) {
    device *device;
    TRY(devices_find(ordinal, &device));
    for (; device; device = device->host) {
        lock_acquire(&device->heap.lock);
        reset(&device->heap, &device->heap.accounts[account], peaks);
        lock_release(&device->heap.lock);
    }
    return SNUG_OK;
}

static snug_status measure_room(heap *heap, const account *account, size_t *bytes) {
    room room;
    TRY(budget_room(heap, &heap->backing.own, &room));
    *bytes = min_of(room.outside_headroom + idle_estimate(heap),
                    minus_or_zero(account->limit, account->live[SNUG_ALL_SIZES].bytes.current));
    return SNUG_OK;
}

snug_status snug_account_room(snug_account account, int ordinal, size_t *bytes) {
    session session;
    TRY(session_begin(&session, ordinal));
    heap *heap = &session.device->heap;
    return session_end(&session, measure_room(heap, &heap->accounts[account], bytes));
}
