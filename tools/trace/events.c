#include "builder.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_LIVE_BYTES ((uint64_t)1 << 60)

static void *resized(void *array, size_t count, size_t size) {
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
    builder->slots = resized(builder->slots, builder->slot_capacity, sizeof(slot));
    builder->buckets = resized(builder->buckets, builder->slot_capacity, sizeof(uint32_t));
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
        trace->events = resized(trace->events, builder->event_capacity, sizeof event);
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
    builder->slots[index] = (slot){.id = id, .size = size, .stream = stream};
    *link = index + 1;
    builder->live += size;
    trace->peak_live = max_of(trace->peak_live, builder->live);
    trace->allocations++;
    append(builder, (event){.kind = EVENT_ALLOC, .size = size, .slot = index, .stream = stream});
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
    append(
        builder,
        (event){.kind = EVENT_FREE, .size = freed->size, .slot = index, .stream = freed->stream});
    return NULL;
}

bool builder_is_live(const builder *builder, uint64_t id) { return *link_to(builder, id); }

void builder_step(builder *builder) {
    builder->trace->steps++;
    append(builder, (event){.kind = EVENT_STEP});
}

void builder_sample(builder *builder, record record) {
    trace *trace = builder->trace;
    size_t count = trace->sample_count++;
    if (!(count & (count - 1)))
        trace->samples = resized(trace->samples, max_of(1, 2 * count), sizeof(sample));
    trace->samples[count] = (sample){trace->count, record};
}

bool trace_read(trace *trace, FILE *file) {
    *trace = (__typeof__(*trace)){.streams = 1};
    builder builder = {.trace = trace};
    grow_slots(&builder);
    bool recorded = ungetc(getc(file), file) == (unsigned char)TRACE_MAGIC[0];
    const char *cause = recorded ? read_records(&builder, file) : read_lines(&builder, file);
    free(builder.slots);
    free(builder.buckets);
    if (cause)
        snprintf(trace->error, sizeof trace->error, "%s %u: %s", recorded ? "record" : "line",
                 builder.line, cause);
    else if (!trace->peak_live && !trace->sample_count)
        snprintf(trace->error, sizeof trace->error, "the trace allocates nothing");
    return !trace->error[0];
}
