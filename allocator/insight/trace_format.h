/* Recorded traces, format 2. docs/traces.md describes the file; this must never change meaning.
 * Format 1 is the same without sites, steps, texts and the header's last fields, which read as 0.
 */
#ifndef SNUG_TRACE_FORMAT_H
#define SNUG_TRACE_FORMAT_H

#include "base/common.h"

#define TRACE_MAGIC "\x89SNUGTR\n"
enum { TRACE_VERSION = 2, TRACE_HEADER_BYTES = 4096, TRACE_DEVICES = 64, TRACE_STREAMS = 1024 };

typedef struct {
    char magic[8];
    uint64_t version, half_bytes;
    uint64_t newer;   /* which half is being written */
    uint64_t used[2]; /* records in each */
    uint64_t switches, ended, pid, started_unix;
    struct {
        uint64_t size, peak_live, outside; /* `outside`: not snug's, at its first use */
    } devices[TRACE_DEVICES];
    uint64_t stopped; /* snug ended the job, after the steps that were asked for */
    struct {
        uint64_t limit, steps; /* `limit`: at its first use */
    } runs[TRACE_DEVICES];
} trace_header;

typedef enum {
    RECORD_ALLOC =
        1, /* key: the address / 512; value: bytes requested and, above those, the site */
    RECORD_FREE,
    RECORD_USE,     /* a recorded stream */
    RECORD_CARRIED, /* an allocation from before this half that is still live */
    RECORD_FAILED,  /* value: bytes requested */
    RECORD_HELD,    /* value: physical bytes */
    RECORD_TIME,    /* value: milliseconds since the start; of no device */
    RECORD_HOST,    /* key: MiB that the host has available; value: resident bytes; of no device */
    RECORD_STEP,    /* value: how many steps have just ended */
    /* Eight bytes of a text, which ends with a zero byte. Its first record has stream 1. The key is
     * the number of a site, whose text is `ROLE<tab>DETAIL<tab>STACK` and of no device, or 0 for
     * the verdict on the device's latest failure. */
    RECORD_TEXT
} record_kind;

enum { TRACE_SITE_SHIFT = 48, TRACE_LONGEST_TEXT = 8192 };
#define TRACE_SIZE_MASK (((uint64_t)1 << TRACE_SITE_SHIFT) - 1)

/* From the lowest bit, `head` has 4 bits of kind, 6 of device, 10 of stream and 44 of key. */
typedef struct {
    uint64_t head, value;
} record;

static inline record record_of(record_kind kind, unsigned device, unsigned stream, uint64_t key,
                               uint64_t value) {
    return (record){kind | device << 4 | stream << 10 | key << 20, value};
}

static inline record_kind record_kind_of(record record) { return (record_kind)(record.head & 15); }
static inline unsigned record_device(record record) { return record.head >> 4 & 63; }
static inline unsigned record_stream(record record) { return record.head >> 10 & 1023; }
static inline uint64_t record_key(record record) { return record.head >> 20; }

#endif
