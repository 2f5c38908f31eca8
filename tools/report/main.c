/* The engine of `snug report`: a trace on standard input, its figures as JSON on standard output.
 */
#include "by_line.h"
#include "json.h"

#include <inttypes.h>
#include <stdlib.h>

#define FIGURE(from, name) printf(", \"" #name "\": %" PRIu64, (uint64_t)(from).name)

enum { POINTS = 600, GROUPS = 12 };

typedef struct {
    uint64_t size, count;
} group;

/* What the samples have said so far. */
typedef struct {
    size_t next;
    uint64_t ms, held, most_held, failed_ms, failed_at;
    uint64_t host_samples, host_available, host_available_before, host_resident;
} state;

static void take_samples(const trace *trace, size_t position, state *state) {
    for (; state->next < trace->sample_count && trace->samples[state->next].position <= position;
         state->next++) {
        record record = trace->samples[state->next].record;
        switch (record_kind_of(record)) {
        case RECORD_TIME: state->ms = record.value; break;
        case RECORD_HELD:
            state->most_held = max_of(state->most_held, state->held = record.value);
            break;
        case RECORD_FAILED:
            state->failed_ms = state->ms;
            state->failed_at = trace->samples[state->next].position;
            break;
        case RECORD_HOST:
            state->host_available_before =
                state->host_samples++ ? state->host_available : record_key(record) * MIB;
            state->host_available = record_key(record) * MIB;
            state->host_resident = record.value;
            break;
        default: break;
        }
    }
}

static uint64_t after(uint64_t live, const event *event) {
    return event->kind == EVENT_FREE ? live - event->size : live + event->size;
}

/* Each point is [events, ms, least live, most live, most held, host's resident bytes]. Gives where
 * the peak was reached.
 */
static size_t print_points(const trace *trace, state *state) {
    size_t stride = trace->count / POINTS + 1, peak_at = 0;
    uint64_t live = 0;
    printf("\"points\": [[0, 0, 0, 0, 0, 0]");
    for (size_t i = 0; i < trace->count;) {
        uint64_t least = UINT64_MAX, most = 0;
        state->most_held = state->held;
        for (size_t end = min_of(i + stride, trace->count); i < end; i++) {
            take_samples(trace, i, state);
            live = after(live, &trace->events[i]);
            least = min_of(least, live);
            most = max_of(most, live);
            if (!peak_at && live == trace->peak_live) peak_at = i + 1;
        }
        if (i == trace->count) take_samples(trace, i, state);
        printf(", [%zu, %" PRIu64 ", %" PRIu64 ", %" PRIu64 ", %" PRIu64 ", %" PRIu64 "]", i,
               state->ms, least, most, state->most_held, state->host_resident);
    }
    take_samples(trace, SIZE_MAX, state);
    printf("]");
    return peak_at;
}

/* [step, live bytes at its end], thinned to about POINTS. */
static void print_steps(const trace *trace) {
    size_t stride = trace->steps / POINTS + 1, ends = 0, step = 0;
    uint64_t live = 0;
    printf(", \"steps\": [");
    for (const event *event = trace->events; event < trace->events + trace->count; event++) {
        live = after(live, event);
        if (event->kind != EVENT_STEP) continue;
        step += event->slot;
        if (ends++ % stride == 0) printf("%s[%zu, %" PRIu64 "]", ends > 1 ? ", " : "", step, live);
    }
    printf("]");
}

static int by_size(const void *a, const void *b) {
    const group *left = a, *right = b;
    return (left->size > right->size) - (left->size < right->size);
}

static int by_falling_total(const void *a, const void *b) {
    const group *left = a, *right = b;
    return (left->size * left->count < right->size * right->count) -
           (left->size * left->count > right->size * right->count);
}

/* [size, count] of the blocks at the peak, the largest totals first. */
static bool print_peak(const trace *trace, size_t peak_at) {
    group *groups = calloc(trace->slots + 1, sizeof *groups);
    size_t count = 0;
    if (!groups) return false;
    for (const event *event = trace->events; event < trace->events + peak_at; event++)
        if (event->kind != EVENT_STEP)
            groups[event->slot] = (group){event->kind == EVENT_ALLOC ? event->size : 0, 1};
    qsort(groups, trace->slots, sizeof *groups, by_size);
    for (size_t i = 0; i < trace->slots; i++)
        if (count && groups[count - 1].size == groups[i].size)
            groups[count - 1].count++;
        else if (groups[i].size)
            groups[count++] = groups[i];
    qsort(groups, count, sizeof *groups, by_falling_total);
    printf(", \"peak\": [");
    for (size_t i = 0; i < min_of(count, GROUPS); i++)
        printf("%s[%" PRIu64 ", %" PRIu64 "]", i ? ", " : "", groups[i].size, groups[i].count);
    printf("]");
    free(groups);
    return true;
}

static void print_summary(const trace_summary *summary) {
    printf(", \"devices\": [");
    for (uint64_t left = summary->devices; left; left &= left - 1)
        printf("%d%s", __builtin_ctzll(left), left & (left - 1) ? ", " : "");
    printf("], \"recorded_peak\": %" PRIu64, summary->peak_live);
    FIGURE(*summary, device), FIGURE(*summary, device_size), FIGURE(*summary, outside);
    FIGURE(*summary, unfinished), FIGURE(*summary, start_is_lost), FIGURE(*summary, stopped);
    FIGURE(*summary, limit), FIGURE(*summary, before_history), FIGURE(*summary, died);
    FIGURE(*summary, failures), FIGURE(*summary, failed_size), FIGURE(*summary, failed_live);
    printf(", \"step_count\": %" PRIu64 ", \"verdict\": ", summary->steps);
    json_print_text(summary->verdict);
}

int main(void) {
    static trace trace;
    state state = {0};
    if (!trace_read(&trace, stdin)) return fprintf(stderr, "%s\n", trace.error), 2;
    printf("{");
    size_t peak_at = print_points(&trace, &state);
    if (!print_peak(&trace, peak_at)) return 2;
    print_by_line(&trace, peak_at, trace.count / POINTS + 1);
    print_steps(&trace);
    print_summary(&trace.summary);
    FIGURE(trace, peak_live), FIGURE(trace, allocations), FIGURE(state, ms);
    FIGURE(state, failed_ms), FIGURE(state, failed_at);
    FIGURE(state, host_samples), FIGURE(state, host_available),
        FIGURE(state, host_available_before), FIGURE(state, host_resident);
    puts("}");
    return 0;
}
