#include "insight/out_of_memory.h"

#include "heap/pool.h"
#include "insight/verdict.h"

#include <inttypes.h>
#include <string.h>

/* ---- The facts ---- */

static const char *outermost_row(uint16_t site) {
    const char *row = sites_at(site)->stack;
    while (*stack_callers(row)) row = stack_callers(row);
    return row;
}

/* A traceback keeps what the statement that it ended had made. After a failure that statement is
 * known. Another exception is suspected only for the activations of another statement. */
static bool is_left_over(const span *block, uint16_t asker, failure_mark previous) {
    snug_role role = sites_at(block->site)->role;
    if (!block->site || !*sites_at(block->site)->stack) return false;
    if (previous.allocated)
        return block->born < previous.allocated &&
               !strcmp(outermost_row(block->site), outermost_row(previous.site));
    return role == SNUG_ROLE_ACTIVATIONS &&
           strcmp(outermost_row(block->site), outermost_row(asker)) != 0;
}

/* In a notebook, the file of the outermost frame is the cell that was running. */
static bool is_of_another_file(const span *block, uint16_t asker) {
    if (sites_at(block->site)->role != SNUG_ROLE_ACTIVATIONS) return false;
    const char *row = outermost_row(block->site);
    return *row && strncmp(row, outermost_row(asker), strcspn(row, ":") + 1) != 0;
}

static uint64_t free_bytes_of(const span *span) {
    return span->state == SPAN_FREE && !span->lane->pool ? span->size : 0;
}

static void survey_blocks(shortage *facts, const request *request, failure_mark previous) {
    const heap *heap = request->heap;
    const pool *asking = request->lane ? request->lane->pool : NULL;
    uint64_t most_beside = 0;
    facts->in_pool = asking;
    for (const pool *pool = heap->pools.all; pool; pool = pool->next)
        if (pool != asking) facts->idle_in_pools += pool->bytes;
    for (size_t bucket = 0; bucket < 2 * heap->blocks.capacity; bucket++)
        for (const span *block = heap->blocks.buckets[bucket]; block; block = block->next) {
            tally_add(&facts->tally, block);
            if (block->lane->pool && block->lane->pool != asking)
                facts->idle_in_pools -= block->size;
            if (is_left_over(block, facts->asker, previous))
                facts->left_over += sample_weight(block->size);
            if (is_of_another_file(block, facts->asker))
                facts->of_other_cells += sample_weight(block->size);
            uint64_t beside = free_bytes_of(block->before) + free_bytes_of(block->after);
            if (block->site && beside > most_beside)
                most_beside = beside, facts->survivor = block->site;
        }
}

shortage out_of_memory_survey(const request *request, const timeline *timeline,
                              failure_mark previous) {
    const heap *heap = request->heap;
    const account *account = &heap->accounts[request->account];
    room room = {0};
    (void)budget_room(heap, &heap->backing.own, &room);
    shortage facts = {.ordinal = heap->ordinal,
                      .device = heap->lanes.device,
                      .requested = request->requested,
                      .device_bytes = heap->limits.device_bytes,
                      .device_free = room.device_free,
                      .held = heap->backing.held.current,
                      .live = heap->usage.live,
                      .pending = heap->pending.bytes,
                      .limit = heap_limit(heap),
                      .timed_out = request->timed_out,
                      .asker = request->requested ? ledger_locate().site : 0,
                      .census = census_take(heap),
                      .tally = tally_begin()};
    survey_blocks(&facts, request, previous);
    if (!account_allows(account, min_of(facts.requested, facts.device_bytes)))
        facts.limit = min_of(facts.limit, account->limit);
    if (facts.limit < facts.device_bytes)
        facts.limit_source = facts.limit == heap->limits.user
                                 ? "SNUG_LIMIT or snug_set_limit"
                                 : "the framework's memory fraction or limit";
    for (block_group *group = facts.census.largest; group < facts.census.largest + CENSUS_GROUPS;
         group++) {
        group->oldest = timeline_seconds_since(timeline, group->oldest);
        group->newest = timeline_seconds_since(timeline, group->newest);
    }
    return facts;
}

void out_of_memory_survey_host(shortage *facts, const heap *host) {
    facts->host.allowed = heap_limit(host);
    facts->host.live = host->usage.live;
    facts->host.held = host->backing.held.current;
    for (size_t bucket = 0; bucket < 2 * host->blocks.capacity; bucket++)
        for (const span *block = host->blocks.buckets[bucket]; block; block = block->next)
            tally_add(&facts->tally, block);
}

static void survey_without_locks(shortage *facts) {
    ledger *ledger = ledger_of_gpu(facts->ordinal);
    facts->holders = tally_end(&facts->tally, ledger);
    facts->outside = minus_or_zero(facts->device_bytes, facts->device_free + facts->held);
    facts->neighbours = neighbours_of(facts->device, facts->held);
    if (!ledger) return;
    lock_acquire(&ledger->lock);
    facts->piles = piles_of(&ledger->growth, facts->requested);
    facts->piles_explain = growth_explains(&ledger->growth, facts->piles.bytes,
                                           shortage_needed(facts) + facts->host.live);
    facts->layers = ledger->loops.layers;
    if (facts->requested) growth_note_failure(&ledger->growth);
    lock_release(&ledger->lock);
}

/* ---- The words ---- */

static void say_request(words *words, const shortage *facts) {
    /* Callers search for the first words, which are PyTorch's, to retry with a smaller batch. */
    if (facts->requested)
        say(words, "CUDA out of memory. Tried to allocate %s on GPU %d, which has",
            SIZE_TEXT(facts->requested), facts->ordinal);
    else
        say(words, "GPU %d has", facts->ordinal);
    say(words, " %s free of %s.", SIZE_TEXT(facts->device_free), SIZE_TEXT(facts->device_bytes));
    if (!facts->asker) return;
    say(words, "\nAsked for by ");
    say_site(words, sites_at(facts->asker), CALLERS_SHOWN);
    say(words, ".");
}

static void say_held(words *words, const shortage *facts) {
    say(words, "\nsnug holds %s: %s live, %s pending and %s cached.", SIZE_TEXT(facts->held),
        SIZE_TEXT(facts->live), SIZE_TEXT(facts->pending),
        SIZE_TEXT(facts->held - facts->live - facts->pending));
    if (facts->limit_source)
        say(words, " The limit is %s (%s).", SIZE_TEXT(facts->limit), facts->limit_source);
    if (!facts->host.allowed && !facts->host.live) return;
    say(words, "\nAnother %s is live in host memory.", SIZE_TEXT(facts->host.live));
    if (!facts->requested) return;
    say(words, " Overflow could not take more: ");
    if (facts->in_pool)
        say(words, "a graph's pool or a MemPool never overflows.");
    else if (!facts->host.is_automatic && verdict_host_has_room(facts))
        say(words, "SNUG_OVERFLOW is %s.", SIZE_TEXT(facts->host.allowed));
    else
        say(words, "the host cannot spare it.");
}

static void say_neighbours(words *words, const shortage *facts) {
    const neighbours *others = &facts->neighbours;
    if (!others->count) {
        say(words, "\n%s hold %s.",
            others->known ? "No other process is on it; CUDA and its libraries"
                          : "CUDA, its libraries and any other processes",
            SIZE_TEXT(facts->outside));
        return;
    }
    say(words, "\nOther processes hold %s (%u of them; the largest is process %u%s%s).",
        SIZE_TEXT(others->bytes), others->count, others->largest_pid,
        *others->largest_command ? ": " : "", others->largest_command);
}

static void say_age(words *words, const char *before, uint64_t seconds) {
    int unit = seconds < 120 ? 0 : seconds < 7200 ? 1 : 2;
    say(words, "%s%" PRIu64 " %s", before, seconds / (uint64_t[]){1, 60, 3600}[unit],
        (const char *[]){"s", "min", "h"}[unit]);
}

static void say_sizes(words *words, const census *census) {
    for (const block_group *group = census->largest;
         group < census->largest + CENSUS_GROUPS && group->count; group++) {
        say(words, "%s\n%8" PRIu64 " x %11s = %11s",
            group == census->largest ? "\nLargest live blocks:" : "", group->count,
            SIZE_TEXT(group->size), SIZE_TEXT(group->size * group->count));
        say_age(words, group->count > 1 ? ", from " : ", ", group->newest);
        if (group->count > 1) say_age(words, " to ", group->oldest);
        say(words, " old");
    }
}

void out_of_memory_explain(shortage *facts, words *words) {
    survey_without_locks(facts);
    say_request(words, facts);
    say_held(words, facts);
    say_neighbours(words, facts);
    if (facts->holders.known) say_holders(words, &facts->holders);
    if (!verdict_knows_lines(facts)) say_sizes(words, &facts->census);
    if (!facts->requested) return;
    say(words, "\nVerdict: ");
    facts->verdict_at = words->length;
    verdict_say(words, facts);
}
