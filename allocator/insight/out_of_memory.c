#include "insight/out_of_memory.h"

#include "platform/neighbours.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* Without NVML, this much of what snug does not hold is put down to this process's own context. */
#define OWN_CONTEXT_BYTES (1536 * MIB)

typedef struct {
    const shortage *facts;
    uint64_t needed, outside;
    neighbours neighbours;
    char text[2000];
    size_t length;
} report;

__attribute__((format(printf, 2, 3))) static void say(report *report, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(report->text + report->length, sizeof report->text - report->length,
                           format, arguments);
    va_end(arguments);
    report->length = min_of(report->length + (size_t)length, sizeof report->text - 1);
}

static void say_age(report *report, const char *before, uint64_t seconds) {
    int unit = seconds < 120 ? 0 : seconds < 7200 ? 1 : 2;
    say(report, "%s%" PRIu64 " %s", before, seconds / (uint64_t[]){1, 60, 3600}[unit],
        (const char *[]){"s", "min", "h"}[unit]);
}

static void say_figures(report *report) {
    const shortage *facts = report->facts;
    uint64_t held = facts->held;
    /* Callers search for the first words, which are PyTorch's, to retry with a smaller batch. */
    say(report, "CUDA out of memory. Tried to allocate %s on GPU %d, which has %s free of %s.\n",
        SIZE_TEXT(facts->requested), facts->ordinal, SIZE_TEXT(facts->device_free),
        SIZE_TEXT(facts->device_bytes));
    say(report, "snug holds %s: %s live, %s pending and %s cached.", SIZE_TEXT(held),
        SIZE_TEXT(facts->live), SIZE_TEXT(facts->pending),
        SIZE_TEXT(held - facts->live - facts->pending));
    if (facts->limit_source)
        say(report, " The limit is %s (%s).", SIZE_TEXT(facts->limit), facts->limit_source);
    if (facts->overflow)
        say(report,
            "\nOverflow could not take it: SNUG_OVERFLOW is %s, and the host must be able to spare "
            "it.",
            SIZE_TEXT(facts->overflow));
    if (report->neighbours.count)
        say(report, "\nOther processes hold %s (%u of them; the largest is process %u).",
            SIZE_TEXT(report->neighbours.bytes), report->neighbours.count,
            report->neighbours.largest_pid);
    else
        say(report, "\n%s hold %s.",
            report->neighbours.known ? "No other process is on it; CUDA and its libraries"
                                     : "CUDA, its libraries and any other processes",
            SIZE_TEXT(report->outside));
    for (const block_group *group = facts->census.largest;
         group < facts->census.largest + CENSUS_GROUPS && group->count; group++) {
        say(report, "%s\n%8" PRIu64 " x %11s = %11s",
            group == facts->census.largest ? "\nLargest live blocks:" : "", group->count,
            SIZE_TEXT(group->size), SIZE_TEXT(group->size * group->count));
        say_age(report, group->count > 1 ? ", from " : ", ", group->newest);
        if (group->count > 1) say_age(report, " to ", group->oldest);
        say(report, " old");
    }
}

static void say_verdict(report *report) {
    const shortage *facts = report->facts;
    uint64_t reachable = facts->held + facts->device_free, needed = report->needed;
    uint64_t others = report->neighbours.known ? report->neighbours.bytes
                                               : minus_or_zero(report->outside, OWN_CONTEXT_BYTES);
    uint64_t most = min_of(reachable, facts->limit);
    say(report, "\nVerdict: ");
    if (facts->timed_out && needed <= most)
        say(report, "a stream did not finish in time, and freed memory is still in its use.\nNext: "
                    "look for a kernel or a collective that hangs.");
    else if (facts->census.accumulated)
        say(report,
            "steady growth that looks like a leak: %s has piled up over the run.\nNext: look for "
            "tensors or models that are kept from step to step or fold to fold.",
            SIZE_TEXT(facts->census.accumulated));
    else if (facts->limit_source && needed <= reachable)
        say(report,
            "your cap. The card has room for this.\nNext: raise the limit above %s, or set "
            "SNUG_OVERFLOW.",
            SIZE_TEXT(max_of(needed, facts->limit)));
    else if (others && needed > reachable && needed <= min_of(reachable + others, facts->limit))
        say(report, "another process. Without it there would be room.\nNext: stop it, or start it "
                    "with `snug run --idle-release 10` so that it gives idle memory back.");
    else if (facts->requested > facts->device_bytes / 2)
        say(report, "one outsized request.\nNext: check the shapes at this line; split the input, "
                    "or work on it in tiles.");
    else if (source_is_integrated(facts->device))
        say(report, "the job is too large for this machine, whose GPU uses the host's "
                    "memory.\nNext: use a smaller batch or checkpointing.");
    else
        say(report,
            "the job is too large by at least %s.\nNext: use a smaller batch or checkpointing, or "
            "finish anyway with `snug run --overflow %" PRIu64 "G`.",
            SIZE_TEXT(needed > most ? needed - most : facts->granule),
            (minus_or_zero(needed, most) + facts->device_bytes / 2) / GIB + 1);
}

shortage out_of_memory_survey(const request *request, const timeline *timeline, uint64_t overflow) {
    const heap *heap = request->heap;
    const account *account = &heap->accounts[request->account];
    room room = {0};
    (void)budget_room(heap, &heap->backing.own, &room);
    shortage facts = {.ordinal = heap->ordinal,
                      .device = heap->lanes.device,
                      .requested = request->requested,
                      .device_bytes = heap->limits.device_bytes,
                      .device_free = room.device_free,
                      .granule = heap_granule(heap),
                      .held = heap->backing.held.current,
                      .live = heap->usage.live,
                      .pending = heap->pending.bytes,
                      .limit = heap_limit(heap),
                      .overflow = overflow,
                      .timed_out = request->timed_out,
                      .census = census_take(heap)};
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

snug_status out_of_memory_explain(const shortage *facts) {
    report report = {.facts = facts,
                     .needed = facts->live + min_of(facts->requested, UINT64_MAX / 2),
                     .outside =
                         minus_or_zero(facts->device_bytes, facts->device_free + facts->held),
                     .neighbours = neighbours_of(facts->device, facts->held)};
    say_figures(&report);
    say_verdict(&report);
    return FAIL(SNUG_ERROR_OUT_OF_MEMORY, "%s", report.text);
}
