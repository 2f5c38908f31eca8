/* The engine of `snug replay`: a trace on standard input, one JSON object on standard output.
 *
 * snug-replay LIBRARY SIMULATOR auto|simulated play|fit|scan|pool|empty|time [CAPACITY]
 *
 * `scan` and `pool` are `fit`: on many capacities, and in a private pool. `empty` empties the cache
 * after each step. */
#include "base/amount.h"
#include "base/messages.h"
#include "json.h"
#include "player.h"

#include <inttypes.h>
#include <string.h>

#define FIT_STEP (2 * MIB)
enum { SCANNED_BELOW = 4, SCANNED_ABOVE = 12 };

typedef struct {
    uint64_t smallest;
    uint64_t scanned, inversions; /* capacities tried, and those that fail above one that fits */
    uint64_t reliable;            /* from here on, none that was tried fails */
} fit;

/* Bisects, after doubling upwards from the peak, near which the answer nearly always lies. */
static uint64_t smallest_capacity(const trace *trace, play_settings settings, uint64_t enough,
                                  play_result *last) {
    uint64_t short_of = round_up(trace->peak_live, FIT_STEP) - FIT_STEP;
    enough = round_up(enough, FIT_STEP);
    for (uint64_t stride = 8 * FIT_STEP; enough - short_of > FIT_STEP; stride *= 2) {
        settings.capacity =
            short_of + min_of(stride, round_down((enough - short_of) / 2, FIT_STEP));
        play_result tried = play(trace, &settings);
        if (tried.status != SNUG_OK && tried.status != SNUG_ERROR_OUT_OF_MEMORY) {
            *last = tried;
            return 0;
        }
        *(tried.status == SNUG_OK ? &enough : &short_of) = settings.capacity;
        stride = min_of(stride, enough);
    }
    return enough;
}

/* Tries every capacity near the smallest, then ever longer strides up to twice the peak. */
static void scan(const trace *trace, play_settings settings, fit *fit) {
    bool has_fitted = false;
    uint64_t dense_until = fit->smallest + SCANNED_ABOVE * FIT_STEP;
    settings.capacity = max_of(round_up(trace->peak_live, FIT_STEP),
                               minus_or_zero(fit->smallest, SCANNED_BELOW * FIT_STEP));
    for (uint64_t stride = FIT_STEP; settings.capacity <= max_of(dense_until, 2 * trace->peak_live);
         settings.capacity += stride) {
        bool fits = play(trace, &settings).status == SNUG_OK;
        fit->scanned++;
        fit->inversions += has_fitted && !fits;
        has_fitted |= fits;
        fit->reliable = fits ? fit->reliable ?: settings.capacity : 0;
        if (settings.capacity >= dense_until) stride *= 2;
    }
}

static void print_text(const char *key, const char *text) {
    printf(", \"%s\": ", key);
    json_print_text(text);
}

static void print_number(const char *key, uint64_t number) {
    printf(", \"%s\": %" PRIu64, key, number);
}

static void print_result(const trace *trace, const play_settings *settings,
                         const play_result *result, const fit *fit) {
    printf("{\"completed\": %s, \"simulated\": %s", result->status == SNUG_OK ? "true" : "false",
           result->simulated ? "true" : "false");
    print_text("device", result->device);
    print_number("capacity", min_of(settings->capacity ? settings->capacity : UINT64_MAX,
                                    result->device_bytes));
    print_number("allocations", trace->allocations);
    print_number("steps", trace->steps);
    print_number("peak_live", trace->peak_live);
    if (result->peak_held) print_number("peak_held", result->peak_held);
    if (result->elapsed_ns) print_number("elapsed_ns", result->elapsed_ns);
    if (result->simulated && !settings->timed) {
        const simgpu_ledger *ledger = &result->ledger;
        print_number("driver_us", ledger->driver_ns / 1000);
        print_number("creates", ledger->creates);
        print_number("maps", ledger->maps);
        print_number("unmaps", ledger->unmaps);
        print_number("releases", ledger->releases);
        print_number("event_calls", ledger->event_calls);
        print_number("stalls", ledger->stalls);
        print_number("peak_mappings", ledger->peak_mappings);
        print_number("address_space", ledger->address_space);
        print_number("last_mapping_step", result->last_map_step);
    }
    if (settings->empties) print_number("kept_bytes", result->kept_bytes);
    if (fit->smallest) print_number("smallest_capacity", fit->smallest);
    if (fit->scanned) {
        print_number("scanned", fit->scanned);
        print_number("inversions", fit->inversions);
        print_number("reliable_capacity", fit->reliable);
    }
    if (result->status != SNUG_OK) {
        print_number("failed_line", result->failed_line);
        print_text("error", result->message);
    }
    puts("}");
}

static int refuse(const char *message) {
    fprintf(stderr, "%s\n", message);
    return 2;
}

/* What came after the failure was never recorded, so no capacity is known to be enough. */
static void fail_as_recorded(const trace_summary *run, play_result *result) {
    result->status = SNUG_ERROR_OUT_OF_MEMORY;
    result->failed_line = run->failed_line;
    snprintf(result->message, sizeof result->message,
             "the recorded run died here, asking for %s with %s live. How much it needs in all is "
             "unknown: `snug measure` finds that",
             SIZE_TEXT(run->failed_size), SIZE_TEXT(run->failed_live));
}

int main(int argc, char **argv) {
    static trace trace;
    if (argc < 5)
        return refuse("usage: snug-replay LIBRARY SIMULATOR auto|simulated "
                      "play|fit|scan|pool|empty|time [CAPACITY]");
    play_settings settings = {.library = argv[1],
                              .timed = !strcmp(argv[4], "time"),
                              .pooled = !strcmp(argv[4], "pool"),
                              .empties = !strcmp(argv[4], "empty")};
    if (argc > 5 && (!amount_parse_size(argv[5], &settings.capacity) || !settings.capacity))
        return refuse(
            "--capacity takes a size above zero with its unit, such as 12GiB, 7.5G or 8192MB");
    if (!trace_read(&trace, stdin)) return refuse(trace.error);

    play_result result = {.status = SNUG_ERROR_NO_DRIVER};
    if (!strcmp(argv[3], "auto")) result = play(&trace, &settings);
    if (result.status == SNUG_ERROR_NO_DRIVER && !result.device_bytes) {
        settings.simulator = argv[2];
        result = play(&trace, &settings);
    }
    if (result.status == SNUG_OK && trace.summary.died) fail_as_recorded(&trace.summary, &result);
    fit fit = {0};
    settings.searching = true;
    bool scans = !strcmp(argv[4], "scan");
    if ((scans || settings.pooled || !strcmp(argv[4], "fit")) && result.status == SNUG_OK)
        fit.smallest = smallest_capacity(&trace, settings, result.peak_held, &result);
    if (scans && fit.smallest) scan(&trace, settings, &fit);
    if (result.status != SNUG_OK && result.status != SNUG_ERROR_OUT_OF_MEMORY)
        return refuse(result.message);
    print_result(&trace, &settings, &result, &fit);
    return result.status != SNUG_OK;
}
