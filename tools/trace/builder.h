/* Builds a trace from any format. Calls that give text give the cause of an error, or NULL. */
#ifndef REPLAY_BUILDER_H
#define REPLAY_BUILDER_H

#include "events.h"

/* A slot holds a live block, chained by the hash of its id, or is on the chain of vacant slots.
 * Links are slot + 1, so that 0 ends a chain. */
typedef struct {
    uint64_t id, size;
    uint32_t next;
    uint16_t stream, site;
} slot;

typedef struct {
    trace *trace;
    size_t event_capacity, slot_capacity;
    slot *slots;
    uint32_t *buckets, vacant;
    uint32_t line;         /* where the reader is, from 1; 0 outside the events */
    int64_t wanted_device; /* -1 for the fullest */
    char cause[256];       /* room for a cause that holds numbers */
    uint64_t stream_names[TRACE_MAX_STREAMS], live;
    uint16_t site;                  /* the file's number for the site of the next block */
    uint16_t sites[UINT16_MAX + 1]; /* what each of the file's numbers stands for */
    struct {
        char bytes[TRACE_LONGEST_TEXT + sizeof(uint64_t)];
        size_t length; /* 0 while no text is being read */
    } text;
} builder;

/* Ends the program, with a message, if the host has no room. */
void *builder_resize(void *array, size_t count, size_t size);

/* Chooses among the summary's devices. The fullest is the one with the largest weight. */
const char *builder_choose_device(builder *builder, const uint64_t weights[TRACE_DEVICES]);

const char *builder_alloc(builder *builder, uint64_t id, uint64_t size, uint64_t stream_name);
const char *builder_free(builder *builder, uint64_t id);
bool builder_is_live(const builder *builder, uint64_t id);
void builder_step(builder *builder, uint32_t count);

/* `text` is as insight/trace_format.h has it, and is changed. */
const char *builder_define_site(builder *builder, uint64_t number, char *text);
void builder_sample(builder *builder, record record);

const char *read_lines(builder *builder, FILE *file);
const char *read_records(builder *builder, FILE *file);
const char *read_snapshot(builder *builder, FILE *file);

#endif
