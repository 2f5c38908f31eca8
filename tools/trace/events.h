/* One device's trace in memory, from plain text or from records. */
#ifndef REPLAY_EVENTS_H
#define REPLAY_EVENTS_H

#include "insight/trace_format.h"

#include <stdio.h>

enum { TRACE_MAX_STREAMS = 512, TRACE_MAX_LINES = 100000000, TRACE_MAX_LINE_BYTES = 65536 };

typedef enum { EVENT_ALLOC, EVENT_FREE, EVENT_STEP } event_kind;

/* A free repeats the size and stream of its block. Slots are reused, and stream 0 is the default.
 */
typedef struct {
    uint64_t size;
    uint32_t slot, line;
    uint16_t stream;
    uint8_t kind;
} event;

/* A record that is no allocation or free, and how many events come before it. */
typedef struct {
    size_t position;
    record record;
} sample;

typedef struct {
    event *events;
    sample *samples;
    size_t sample_count;
    size_t count, slots, streams, allocations, steps;
    uint64_t peak_live;
    char error[160];
} trace;

/* On failure `error` names the line and the cause. */
bool trace_read(trace *trace, FILE *file);

#endif
