#include "builder.h"
#include "snug_lines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_LIVE_BYTES ((uint64_t)1 << 60)
/* Clean-up and error messages allocate a little after a fatal failure. */
enum { ALLOCATIONS_OF_A_DYING_RUN = 20 };

void *builder_resize(void *array, size_t count, size_t size) {
    array = realloc(array, count * size);
    if (array) return array;
    fputs("the host has too little memory for this trace\n", stderr);
    exit(2);
}

static uint32_t *link_to(const builder *builder, uint64_t id) {
    uint32_t *link =
        &builder->buckets[scramble(id) >> (64 - __builtin_ctzll(builder->slot_capacity))];
    while (*link && builder->slots[*link - 1].id != id) link = &builder->slots[*link - 1].next;
    return link;
}

/* Called only when every slot is live. */
static void grow_slots(builder *builder) {
    size_t live = builder->slot_capacity;
    builder->slot_capacity = max_of(1024, 2 * builder->slot_capacity);
    builder->slots = builder_resize(builder->slots, builder->slot_capacity, sizeof(slot));
    builder->buckets = builder_resize(builder->buckets, builder->slot_capacity, sizeof(uint32_t));
    memset(builder->buckets, 0, builder->slot_capacity * sizeof(uint32_t));
    for (uint32_t i = 0; i < live; i++) {
        builder->slots[i].next = 0;
        *link_to(builder, builder->slots[i].id) = i + 1;
    }
}

static void append(builder *builder, event event) {
    trace *trace = builder->trace;
    if (trace->count == builder->event_capacity) {
        builder->event_capacity = max_of(4096, 2 * builder->event_capacity);
        trace->events = builder_resize(trace->events, builder->event_capacity, sizeof event);
    }
    event.line = builder->line;
    trace->events[trace->count++] = event;
}

const char *builder_alloc(builder *builder, uint64_t id, uint64_t size, uint64_t stream_name) {
    trace *trace = builder->trace;
    uint16_t stream = 0;
    while (stream < trace->streams && builder->stream_names[stream] != stream_name) stream++;
    if (stream == TRACE_MAX_STREAMS) return "a trace may use at most 512 streams";
    if (stream == trace->streams) builder->stream_names[trace->streams++] = stream_name;
    if (size > LARGEST_LIVE_BYTES - builder->live)
        return "live blocks may add up to at most 2^60 bytes";
    if (!builder->vacant && trace->slots == builder->slot_capacity) grow_slots(builder);
    uint32_t *link = link_to(builder, id);
    if (*link) return "this block is live already";

    uint32_t index = builder->vacant ? builder->vacant - 1 : (uint32_t)trace->slots++;
    if (builder->vacant) builder->vacant = builder->slots[index].next;
    uint16_t site = builder->sites[builder->site];
    builder->slots[index] = (slot){.id = id, .size = size, .stream = stream, .site = site};
    *link = index + 1;
    builder->live += size;
    trace->peak_live = max_of(trace->peak_live, builder->live);
    trace->allocations++;
    trace->summary.allocations_since_failure++;
    append(
        builder,
        (event){.kind = EVENT_ALLOC, .size = size, .slot = index, .stream = stream, .site = site});
    return NULL;
}

const char *builder_free(builder *builder, uint64_t id) {
    uint32_t *link = link_to(builder, id);
    if (!*link) return "this block is not live";
    uint32_t index = *link - 1;
    slot *freed = &builder->slots[index];
    *link = freed->next;
    freed->next = builder->vacant;
    builder->vacant = index + 1;
    builder->live -= freed->size;
    append(builder, (event){.kind = EVENT_FREE,
                            .size = freed->size,
                            .slot = index,
                            .stream = freed->stream,
                            .site = freed->site});
    return NULL;
}

bool builder_is_live(const builder *builder, uint64_t id) { return *link_to(builder, id); }

void builder_step(builder *builder, uint32_t count) {
    builder->trace->steps++;
    append(builder, (event){.kind = EVENT_STEP, .slot = count});
}

const char *builder_define_site(builder *builder, uint64_t number, char *text) {
    char *stack = text[0] && text[1] == '\t' ? strchr(text + 2, '\t') : NULL;
    if (!number || number > UINT16_MAX || !stack || *text < '0' || *text >= '0' + SNUG_ROLES)
        return "this site is damaged";
    *stack++ = '\0';
    builder->sites[number] = snug_site((snug_role)(*text - '0'), stack, text + 2);
    return NULL;
}

void builder_sample(builder *builder, record record) {
    trace *trace = builder->trace;
    size_t count = trace->sample_count++;
    if (!(count & (count - 1)))
        trace->samples = builder_resize(trace->samples, max_of(1, 2 * count), sizeof(sample));
    trace->samples[count] = (sample){trace->count, record};
    if (record_kind_of(record) != RECORD_FAILED) return;
    trace_summary *summary = &trace->summary;
    summary->failures++;
    summary->failed_size = record.value;
    summary->failed_live = builder->live;
    summary->failed_line = builder->line;
    summary->allocations_since_failure = 0;
}

const char *builder_choose_device(builder *builder, const uint64_t weights[TRACE_DEVICES]) {
    trace_summary *summary = &builder->trace->summary;
    int64_t chosen = builder->wanted_device;
    if (!summary->devices) return "the trace allocates nothing";
    for (int device = 0; builder->wanted_device < 0 && device < TRACE_DEVICES; device++)
        if (summary->devices >> device & 1 && (chosen < 0 || weights[device] > weights[chosen]))
            chosen = device;
    summary->device = (unsigned)chosen;
    if (chosen >= 0 && chosen < TRACE_DEVICES && summary->devices >> chosen & 1) return NULL;

    char *text = builder->cause;
    int length = snprintf(text, sizeof builder->cause, "it has no GPU %" PRId64 ", only", chosen);
    for (uint64_t left = summary->devices; left && length < 200; left &= left - 1)
        length +=
            sprintf(text + length, " %d%s", __builtin_ctzll(left), left & (left - 1) ? "," : "");
    return text;
}

static int peek(FILE *file) { return ungetc(getc(file), file); }

static int64_t read_wanted_device(FILE *file) {
    char line[32];
    return peek(file) == 1 && fgets(line, sizeof line, file) ? strtoll(line + 1, NULL, 10) : -1;
}

bool trace_read(trace *trace, FILE *file) {
    /* The first byte tells the formats apart. Text is whatever the others are not. */
    static const struct format {
        unsigned char first_byte;
        const char *(*read)(builder *builder, FILE *file), *place;
    } formats[] = {
        {0x89, read_records, "record"}, {0x80, read_snapshot, "event"}, {0, read_lines, "line"}};
    *trace = (__typeof__(*trace)){.streams = 1};
    builder builder = {.trace = trace, .wanted_device = read_wanted_device(file)};
    grow_slots(&builder);
    const struct format *format = formats;
    while (format->first_byte && format->first_byte != peek(file)) format++;
    const char *cause = format->read(&builder, file);
    trace->summary.died = trace->summary.failures &&
                          trace->summary.allocations_since_failure <= ALLOCATIONS_OF_A_DYING_RUN;
    free(builder.slots);
    free(builder.buckets);
    if (cause && builder.line)
        snprintf(trace->error, sizeof trace->error, "%s %u: %s", format->place, builder.line,
                 cause);
    else if (cause || (!trace->peak_live && !trace->sample_count))
        snprintf(trace->error, sizeof trace->error, "%s", cause ?: "the trace allocates nothing");
    return !trace->error[0];
}
