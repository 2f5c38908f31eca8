/* Recorded files, as insight/trace_format.h lays them out. */
#include "builder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CUT_OFF "the file is cut off"

/* A text that the start of a new half has cut in two is dropped. Sites are defined again there. */
static const char *add_text(builder *builder, record record) {
    trace_summary *summary = &builder->trace->summary;
    char *text = builder->text.bytes;
    size_t at = record_stream(record) ? 0 : builder->text.length;
    if (!at && !record_stream(record)) return NULL;
    if (at >= TRACE_LONGEST_TEXT) return "this text has no end";
    memcpy(text + at, &record.value, sizeof record.value);
    bool ends = memchr(text + at, '\0', sizeof record.value);
    builder->text.length = ends ? 0 : at + sizeof record.value;
    if (!ends) return NULL;
    if (record_key(record)) return builder_define_site(builder, record_key(record), text);
    if (record_device(record) == summary->device) memcpy(summary->verdict, text, strlen(text) + 1);
    return NULL;
}

static const char *add_record(builder *builder, record record) {
    if (++builder->line > TRACE_MAX_LINES) return "a trace may have at most 100,000,000 records";
    record_kind kind = record_kind_of(record);
    uint64_t id = record_key(record);
    if (kind < RECORD_ALLOC || kind > RECORD_TEXT) return "this is no record";
    if (kind == RECORD_TEXT) return add_text(builder, record);
    builder->text.length = 0;
    if ((kind < RECORD_TIME || kind == RECORD_STEP) &&
        record_device(record) != builder->trace->summary.device)
        return NULL;
    switch (kind) {
    case RECORD_CARRIED:
        if (builder_is_live(builder, id)) return NULL;
        __attribute__((fallthrough));
    case RECORD_ALLOC:
        builder->site = (uint16_t)(record.value >> TRACE_SITE_SHIFT);
        return builder_alloc(builder, id, record.value & TRACE_SIZE_MASK,
                             record_stream(record) % TRACE_MAX_STREAMS);
    case RECORD_FREE: return builder_free(builder, id);
    case RECORD_STEP: builder_step(builder, (uint32_t)record.value); return NULL;
    default: builder_sample(builder, record); return NULL;
    }
}

static bool skip(FILE *file, uint64_t bytes) {
    char ignored[1 << 16];
    for (size_t part; bytes; bytes -= part)
        if (!(part = fread(ignored, 1, min_of(bytes, sizeof ignored), file))) return false;
    return true;
}

static const char *add_from_file(builder *builder, FILE *file, uint64_t count) {
    const char *cause = NULL;
    for (record record; count && !cause; count--)
        cause =
            fread_unlocked(&record, sizeof record, 1, file) ? add_record(builder, record) : CUT_OFF;
    return cause;
}

/* The first half of the file is the newer one, so it waits in memory until the second is read. */
static const char *add_in_reverse(builder *builder, FILE *file, const trace_header *header) {
    uint64_t count = header->used[0];
    record *newer = builder_resize(NULL, count + 1, sizeof *newer);
    bool whole = fread(newer, sizeof *newer, count, file) == count &&
                 skip(file, header->half_bytes - count * sizeof *newer);
    const char *cause = whole ? add_from_file(builder, file, header->used[1]) : CUT_OFF;
    for (uint64_t i = 0; i < count && !cause; i++) cause = add_record(builder, newer[i]);
    free(newer);
    return cause;
}

static const char *read_header(builder *builder, FILE *file, trace_header *header) {
    size_t length = fread(header, 1, sizeof *header, file);
    if (memcmp(header->magic, TRACE_MAGIC, min_of(length, sizeof header->magic)) != 0)
        return "this is no trace";
    if (length < sizeof *header || !skip(file, TRACE_HEADER_BYTES - sizeof *header))
        return CUT_OFF " in its header";
    if (!header->version || header->version > TRACE_VERSION) {
        snprintf(builder->cause, sizeof builder->cause,
                 "it has format %" PRIu64 "; upgrade snug to read it", header->version);
        return builder->cause;
    }
    uint64_t room = min_of(header->half_bytes / sizeof(record), TRACE_MAX_LINES);
    if (header->newer > 1 || max_of(header->used[0], header->used[1]) > room)
        return "its header is damaged";
    return NULL;
}

static const char *summarise(builder *builder, const trace_header *header) {
    trace_summary *summary = &builder->trace->summary;
    uint64_t peaks[TRACE_DEVICES];
    for (int device = 0; device < TRACE_DEVICES; device++) {
        peaks[device] = header->devices[device].peak_live;
        if (header->devices[device].size) summary->devices |= 1ULL << device;
    }
    const char *cause = builder_choose_device(builder, peaks);
    if (cause) return cause;
    summary->device_size = header->devices[summary->device].size;
    summary->outside = header->devices[summary->device].outside;
    summary->peak_live = peaks[summary->device];
    summary->limit = header->runs[summary->device].limit;
    summary->steps = header->runs[summary->device].steps;
    summary->stopped = header->stopped;
    summary->sites_are_sampled = true;
    summary->unfinished = !header->ended;
    return NULL;
}

const char *read_records(builder *builder, FILE *file) {
    trace_header header;
    trace_summary *summary = &builder->trace->summary;
    const char *cause = read_header(builder, file, &header) ?: summarise(builder, &header);
    if (cause) return cause;
    /* The other half is older, unless the run ended while it was being started anew. */
    bool has_older = header.used[!header.newer] * sizeof(record) == header.half_bytes;
    summary->start_is_lost = header.switches > has_older;
    if (header.newer == 0)
        return has_older ? add_in_reverse(builder, file, &header)
                         : add_from_file(builder, file, header.used[0]);
    if (has_older) return add_from_file(builder, file, header.used[0] + header.used[1]);
    return skip(file, header.half_bytes) ? add_from_file(builder, file, header.used[1]) : CUT_OFF;
}
