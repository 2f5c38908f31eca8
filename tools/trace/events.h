/* The one reader of traces. It gives one device's events in memory, from a recorded file, a plain
 * trace or the listing of a PyTorch snapshot. */
#ifndef REPLAY_EVENTS_H
#define REPLAY_EVENTS_H

#include "insight/trace_format.h"

#include <stdio.h>

enum { TRACE_MAX_STREAMS = 512, TRACE_MAX_LINES = 100000000, TRACE_MAX_LINE_BYTES = 65536 };

typedef enum { EVENT_ALLOC, EVENT_FREE, EVENT_STEP } event_kind;

/* A free repeats the size, stream and site of its block. Slots are reused, and stream 0 is the
 * default. A step's `slot` is how many steps it stands for. */
typedef struct {
    uint64_t size;
    uint32_t slot, line;
    uint16_t stream, site; /* `site` is a number of insight/sites.h */
    uint8_t kind;
} event;

/* A record that is no allocation or free, and how many events come before it. */
typedef struct {
    size_t position;
    record record;
} sample;

/* What a trace says beside its events. */
typedef struct {
    unsigned device;  /* whose events these are */
    uint64_t devices; /* bit d is set if the trace has device d */
    /* Of the whole run, even if its start is lost. These are 0 unless the trace was recorded. */
    uint64_t device_size, limit, outside, peak_live, steps;
    bool unfinished, start_is_lost, stopped;
    bool sites_are_sampled;
    uint64_t before_history; /* bytes that were live when a snapshot's history began */
    /* The latest failure. The run has `died` of it unless it then went on. */
    uint64_t failures, failed_size, failed_live, allocations_since_failure;
    uint32_t failed_line;
    bool died;
    char verdict[TRACE_LONGEST_TEXT];
} trace_summary;

typedef struct {
    trace_summary summary;
    event *events;
    sample *samples;
    size_t sample_count;
    size_t count, slots, streams, allocations, steps;
    uint64_t peak_live;
    char error[320];
} trace;

/* Reads `file` once, from front to back, so it may be a pipe. The fullest device is taken, unless
 * the trace is preceded by a byte of value 1, a device's number and a newline. On failure `error`
 * names the place and the cause. */
bool trace_read(trace *trace, FILE *file);

#endif
