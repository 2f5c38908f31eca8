/* Builds a trace from either format. Calls that give text give the cause of an error, or NULL. */
#ifndef REPLAY_BUILDER_H
#define REPLAY_BUILDER_H

#include "events.h"

/* A slot holds a live block, chained by the hash of its id, or is on the chain of vacant slots.
 * Links are slot + 1, so that 0 ends a chain. */
typedef struct {
    uint64_t id, size;
    uint32_t next;
    uint16_t stream;
} slot;

typedef struct {
    trace *trace;
    size_t event_capacity, slot_capacity;
    slot *slots;
    uint32_t *buckets, vacant, line;
    uint64_t stream_names[TRACE_MAX_STREAMS], live;
} builder;

const char *builder_alloc(builder *builder, uint64_t id, uint64_t size, uint64_t stream_name);
const char *builder_free(builder *builder, uint64_t id);
bool builder_is_live(const builder *builder, uint64_t id);
void builder_step(builder *builder);
void builder_sample(builder *builder, record record);

const char *read_lines(builder *builder, FILE *file);
const char *read_records(builder *builder, FILE *file);

#endif
