#include "by_line.h"

#include "insight/holders.h"
#include "json.h"

#include <inttypes.h>
#include <string.h>

enum { STACKED_LINES = 7 };

static uint64_t weight_of(const trace *trace, const event *event) {
    return event->site && trace->summary.sites_are_sampled ? sample_weight(event->size)
                                                           : event->size;
}

/* What the event adds to its site. A free's amount wraps around. */
static uint64_t change_of(const trace *trace, const event *event) {
    return event->kind == EVENT_FREE ? -weight_of(trace, event) : weight_of(trace, event);
}

static void print_label(const site *site) {
    words words = {.length = 0};
    say_site(&words, site, CALLERS_SHOWN);
    json_print_text(words.text);
}

static void print_sites_at_peak(const trace *trace, size_t peak_at) {
    static uint64_t bytes[MOST_SITES], blocks[MOST_SITES];
    const char *comma = "";
    for (const event *event = trace->events; event < trace->events + peak_at; event++) {
        if (!event->site || !event->size) continue;
        uint64_t count = weight_of(trace, event) / event->size;
        bytes[event->site] += change_of(trace, event);
        blocks[event->site] += event->kind == EVENT_FREE ? -count : count;
    }
    printf(", \"sites\": [");
    for (unsigned number = 1; number < sites_count(); number++) {
        if (!bytes[number]) continue;
        const site *site = sites_at(number);
        printf("%s{\"line\": %u, \"role\": %d, \"bytes\": %" PRIu64 ", \"blocks\": %" PRIu64, comma,
               site->line, site->role, bytes[number], blocks[number]);
        printf(", \"stack\": "), json_print_text(site->stack);
        printf(", \"detail\": "), json_print_text(site->detail);
        printf(", \"label\": "), print_label(site), printf("}");
        comma = ", ";
    }
    printf("]");
}

/* Gives each of the lines that ever held most a layer, from 1, and prints their labels. */
static size_t choose_layers(const trace *trace, uint8_t *layer_of) {
    static uint64_t live[MOST_LINES], most[MOST_LINES];
    size_t count = 0;
    for (const event *event = trace->events; event < trace->events + trace->count; event++) {
        unsigned line = sites_at(event->site)->line;
        if (line) most[line] = max_of(most[line], live[line] += change_of(trace, event));
    }
    printf(", \"layers\": [");
    while (count < STACKED_LINES) {
        unsigned largest = 0;
        for (unsigned line = 1; line < MOST_LINES; line++)
            if (!layer_of[line] && most[line] > most[largest]) largest = line;
        if (!largest) break;
        printf("%s[%u, ", count ? ", " : "", largest), print_label(sites_line(largest)),
            printf("]");
        layer_of[largest] = (uint8_t)++count;
    }
    printf("]");
    return count;
}

static void print_layers(const trace *trace, size_t stride) {
    static uint8_t layer_of[MOST_LINES];
    size_t count = choose_layers(trace, layer_of);
    uint64_t now[1 + STACKED_LINES] = {0}, fullest[1 + STACKED_LINES] = {0}, live = 0;
    printf(", \"layer_points\": [");
    for (size_t i = 0; count && i < trace->count;) {
        printf(i ? ", [" : "[");
        for (uint64_t end = min_of(i + stride, trace->count), most = 0; i < end; i++) {
            const event *event = &trace->events[i];
            live += event->kind == EVENT_FREE ? -event->size : event->size;
            now[layer_of[sites_at(event->site)->line]] += change_of(trace, event);
            if (live >= most) most = live, memcpy(fullest, now, sizeof now);
        }
        for (size_t layer = 1; layer <= count; layer++)
            printf("%" PRIu64 "%s", fullest[layer], layer < count ? ", " : "]");
    }
    printf("]");
}

/* A program frees its piles as it ends, so they are judged at the end of its last step. */
static void print_piles(const trace *trace) {
    static growth growth;
    uint64_t largest = 0;
    size_t end = 0;
    for (size_t i = 0; i < trace->count; i++) {
        largest = max_of(largest, trace->events[i].size);
        if (trace->events[i].kind == EVENT_STEP) end = i + 1;
    }
    for (const event *event = trace->events; event < trace->events + end; event++) {
        const site *site = sites_at(event->site);
        if (event->kind == EVENT_STEP) growth_end_steps(&growth, event->slot);
        if (!event->site) continue;
        if (event->kind == EVENT_ALLOC)
            growth_add(&growth, site->line, site->role, weight_of(trace, event));
        else
            growth_remove(&growth, site->line, weight_of(trace, event));
    }
    words words = {.length = 0};
    piles piles = piles_of(&growth, false);
    if (piles.bytes) say_piles(&words, &piles);
    printf(", \"largest_block\": %" PRIu64 ", \"piled\": %" PRIu64 ", \"piled_in_caches\": %" PRIu64
           ", \"piles\": ",
           largest, piles.bytes, piles.cache_bytes);
    json_print_text(words.text);
}

void print_by_line(const trace *trace, size_t peak_at, size_t stride) {
    print_sites_at_peak(trace, peak_at);
    print_layers(trace, stride);
    print_piles(trace);
}
