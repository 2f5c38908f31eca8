#include "insight/out_of_memory.h"

#include "insight/census.h"
#include "platform/neighbours.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* Without NVML, this much of what snug does not hold is put down to this process's own context. */
#define OWN_CONTEXT_BYTES (1536 * MIB)
#define LOG_INTERVAL_NS 30000000000ULL

typedef struct {
    const heap *heap;
    uint64_t requested, needed, free, limit, outside;
    const char *limit_source; /* NULL without a limit */
    bool timed_out;
    neighbours neighbours;
    census census;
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

static void say_age(report *report, const char *before, uint64_t born) {
    uint64_t seconds = timeline_seconds_since(&report->heap->timeline, born);
    int unit = seconds < 120 ? 0 : seconds < 7200 ? 1 : 2;
    say(report, "%s%" PRIu64 " %s", before, seconds / (uint64_t[]){1, 60, 3600}[unit],
        (const char *[]){"s", "min", "h"}[unit]);
}

static void say_figures(report *report) {
    const heap *heap = report->heap;
    uint64_t held = heap->backing.held.current;
    /* Callers search for the first words, which are PyTorch's, to retry with a smaller batch. */
    say(report, "CUDA out of memory. Tried to allocate %s on GPU %d, which has %s free of %s.\n",
        SIZE_TEXT(report->requested), heap->ordinal, SIZE_TEXT(report->free),
        SIZE_TEXT(heap->budget.device_bytes));
    say(report, "snug holds %s: %s live, %s pending and %s cached.", SIZE_TEXT(held),
        SIZE_TEXT(heap->usage.live), SIZE_TEXT(heap->pending),
        SIZE_TEXT(held - heap->usage.live - heap->pending));
    if (report->limit_source)
        say(report, " The limit is %s (%s).", SIZE_TEXT(report->limit), report->limit_source);
    if (heap->budget.overflow)
        say(report,
            "\nOverflow could not take it: SNUG_OVERFLOW is %s, and the host must be able to spare "
            "it.",
            SIZE_TEXT(heap->budget.overflow));
    if (report->neighbours.count)
        say(report, "\nOther processes hold %s (%u of them; the largest is process %u).",
            SIZE_TEXT(report->neighbours.bytes), report->neighbours.count,
            report->neighbours.largest_pid);
    else
        say(report, "\n%s hold %s.",
            report->neighbours.known ? "No other process is on it; CUDA and its libraries"
                                     : "CUDA, its libraries and any other processes",
            SIZE_TEXT(report->outside));
    for (const block_group *group = report->census.largest;
         group < report->census.largest + CENSUS_GROUPS && group->count; group++) {
        say(report, "%s\n%8" PRIu64 " x %11s = %11s",
            group == report->census.largest ? "\nLargest live blocks:" : "", group->count,
            SIZE_TEXT(group->size), SIZE_TEXT(group->size * group->count));
        say_age(report, group->count > 1 ? ", from " : ", ", group->newest);
        if (group->count > 1) say_age(report, " to ", group->oldest);
        say(report, " old");
    }
}

static void say_verdict(report *report) {
    const heap *heap = report->heap;
    uint64_t reachable = heap->backing.held.current + report->free, needed = report->needed;
    uint64_t others = report->neighbours.known ? report->neighbours.bytes
                                               : minus_or_zero(report->outside, OWN_CONTEXT_BYTES);
    uint64_t most = min_of(reachable, report->limit);
    say(report, "\nVerdict: ");
    if (report->timed_out && needed <= most)
        say(report, "a stream did not finish in time, and freed memory is still in its use.\nNext: "
                    "look for a kernel or a collective that hangs.");
    else if (report->census.accumulated)
        say(report,
            "steady growth that looks like a leak: %s has piled up over the run.\nNext: look for "
            "tensors or models that are kept from step to step or fold to fold.",
            SIZE_TEXT(report->census.accumulated));
    else if (report->limit_source && needed <= reachable)
        say(report,
            "your cap. The card has room for this.\nNext: raise the limit above %s, or set "
            "SNUG_OVERFLOW.",
            SIZE_TEXT(max_of(needed, report->limit)));
    else if (others && needed > reachable && needed <= min_of(reachable + others, report->limit))
        say(report, "another process. Without it there would be room.\nNext: stop it, or start it "
                    "with `snug run --idle-release 10` so that it gives idle memory back.");
    else if (report->requested > heap->budget.device_bytes / 2)
        say(report, "one outsized request.\nNext: check the shapes at this line; split the input, "
                    "or work on it in tiles.");
    else
        say(report,
            "the job is too large by at least %s.\nNext: use a smaller batch or checkpointing, or "
            "finish anyway with `snug run --overflow %" PRIu64 "G`.",
            SIZE_TEXT(needed > most ? needed - most : heap->backing.granule),
            (minus_or_zero(needed, most) + heap->budget.device_bytes / 2) / GIB + 1);
}

snug_status out_of_memory_explain(heap *heap, snug_account which, uint64_t requested,
                                  bool timed_out) {
    const budget *budget = &heap->budget;
    const account *account = &heap->accounts[which];
    room room = {0};
    (void)budget_room(budget, &heap->backing, &room);
    report report = {.heap = heap,
                     .requested = requested,
                     .needed = heap->usage.live + min_of(requested, UINT64_MAX / 2),
                     .free = room.device_free,
                     .limit = budget_limit(budget),
                     .timed_out = timed_out,
                     .census = census_take(heap),
                     .outside = minus_or_zero(budget->device_bytes,
                                              room.device_free + heap->backing.held.current),
                     .neighbours = neighbours_of(heap->backing.device, heap->backing.held.current)};
    if (!account_allows(account, min_of(requested, budget->device_bytes)))
        report.limit = min_of(report.limit, account->limit);
    if (report.limit < budget->device_bytes)
        report.limit_source = report.limit == budget->limit
                                  ? "SNUG_LIMIT or snug_set_limit"
                                  : "the framework's memory fraction or limit";
    say_figures(&report);
    say_verdict(&report);

    /* These frameworks raise an error of their own, and often catch it and try again. */
    bool is_lost = which != SNUG_ACCOUNT_NONE && which != SNUG_ACCOUNT_PYTORCH;
    if (is_lost && libc.now_ns() >= heap->silent_until) {
        heap->silent_until = libc.now_ns() + LOG_INTERVAL_NS;
        messages_log(LOG_ERROR, "%s", report.text);
    }
    return FAIL(SNUG_ERROR_OUT_OF_MEMORY, "%s", report.text);
}
