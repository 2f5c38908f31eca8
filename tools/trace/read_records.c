/* A stream of records: the magic, the number of the device to keep in 8 bytes, then the records in
 * their order. Python makes it from a recorded file or from a PyTorch snapshot. */
#include "builder.h"

#include <string.h>

static const char *add_record(builder *builder, record record, uint64_t device) {
    record_kind kind = record_kind_of(record);
    uint64_t id = record_key(record);
    if (kind < RECORD_ALLOC || kind > RECORD_HOST) return "this is no record";
    if (kind < RECORD_TIME && record_device(record) != device) return NULL;
    switch (kind) {
    case RECORD_CARRIED:
        if (builder_is_live(builder, id)) return NULL;
        __attribute__((fallthrough));
    case RECORD_ALLOC:
        return builder_alloc(builder, id, record.value, record_stream(record) % TRACE_MAX_STREAMS);
    case RECORD_FREE: return builder_free(builder, id);
    default: builder_sample(builder, record); return NULL;
    }
}

const char *read_records(builder *builder, FILE *file) {
    record record;
    if (fread(&record, sizeof record, 1, file) != 1 ||
        memcmp(&record.head, TRACE_MAGIC, sizeof record.head) != 0)
        return "this is no trace";
    for (uint64_t device = record.value; fread_unlocked(&record, sizeof record, 1, file) == 1;) {
        if (++builder->line > TRACE_MAX_LINES)
            return "a trace may have at most 100,000,000 records";
        const char *cause = add_record(builder, record, device);
        if (cause) return cause;
    }
    return NULL;
}
