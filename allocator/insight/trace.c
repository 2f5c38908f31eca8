#include "insight/trace.h"

#include "base/libc.h"
#include "base/lock.h"
#include "insight/sites.h"
#include "insight/trace_file.h"
#include "platform/host_memory.h"
#include "snug_trace.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A record is written at once, so that a kill loses none, while the job has had fewer writes than
 * WRITES_AT_START and one for each millisecond. A busier job's records wait for the next write,
 * which comes at the latest with the next sample of the host's memory. */
enum { WRITES_AT_START = 8192, BATCH = 4096, SMALLEST_HALF_BYTES = 4096 };

static atomic_bool recording;

/* The lock guards the rest. `header` counts the records that wait, and the file's header does not.
 */
static lock writing;
static trace_file file;
static trace_header header;
static record waiting[BATCH];
static size_t waiting_count;
static uint64_t writes, started_ms, written_ms, live[TRACE_DEVICES];
static unsigned sites_written = 1; /* the next site that has no text in the file */

static uint64_t coarse_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static uint64_t offset_of(uint64_t half, uint64_t index) {
    return TRACE_HEADER_BYTES + half * header.half_bytes + index * sizeof(record);
}

/* Ends the trace if there is a cause. Gives whether it goes on. */
static bool go_on_unless(const char *cause) {
    if (cause && recording) messages_log(LOG_ERROR, "the trace ends here: %s", cause);
    if (cause) recording = false;
    return recording;
}

/* The header goes last, so that a kill never finds its counts ahead of the records. */
static COLD bool write_waiting(uint64_t half) {
    size_t count = waiting_count;
    waiting_count = 0;
    writes++;
    return go_on_unless(trace_file_check(&file)
        ?: trace_file_write(&file, offset_of(half, header.used[half] - count), waiting, count * sizeof(record))
        ?: trace_file_write(&file, 0, &header, sizeof header));
}

static bool put(uint64_t half, record entry) {
    waiting[waiting_count++] = entry;
    header.used[half]++;
    return waiting_count < BATCH || write_waiting(half);
}

static bool write_text(bool (*write)(record entry), unsigned device, unsigned key,
                       const char *text) {
    for (size_t at = 0, length = strlen(text); at <= length; at += sizeof(uint64_t)) {
        uint64_t piece = 0;
        memcpy(&piece, text + at, min_of(sizeof piece, length - at));
        if (!write(record_of(RECORD_TEXT, device, !at, key, piece))) return false;
    }
    return true;
}

static COLD bool write_site(bool (*write)(record entry), unsigned number) {
    char text[TRACE_LONGEST_TEXT];
    const site *site = sites_at(number);
    snprintf(text, sizeof text, "%d\t%s\t%s", site->role, site->detail, site->stack);
    return write_text(write, 0, number, text);
}

static bool put_in_fresh_half(record entry) {
    return header.used[!header.newer] * sizeof entry < header.half_bytes / 4 &&
           put(!header.newer, entry);
}

/* Sites for which a small file has no room stay unknown. */
static bool carry_sites(void) {
    for (unsigned number = 1; number < sites_written; number++)
        if (!write_site(put_in_fresh_half, number)) break;
    return recording;
}

/* Read backwards, a block is live at the end if its address is first seen being allocated. */
static bool is_first_sight(uint64_t *seen, size_t capacity, uint64_t key) {
    size_t slot = scramble(key) >> (64 - __builtin_ctzll(capacity));
    while (seen[slot] && seen[slot] != key + 1) slot = (slot + 1) % capacity;
    bool first = !seen[slot];
    seen[slot] = key + 1;
    return first;
}

static bool carry_live_blocks(uint64_t full, uint64_t *seen, size_t capacity) {
    static record batch[BATCH];
    uint64_t count = header.used[full], fresh = !full;
    for (uint64_t i = count; i-- > 0;) {
        if ((i == count - 1 || i % BATCH == BATCH - 1) &&
            !go_on_unless(trace_file_read(&file, offset_of(full, i - i % BATCH), batch,
                                          (i % BATCH + 1) * sizeof(record))))
            return false;
        record each = batch[i % BATCH];
        record_kind kind = record_kind_of(each);
        if (kind != RECORD_ALLOC && kind != RECORD_FREE && kind != RECORD_CARRIED) continue;
        if (!is_first_sight(seen, capacity, record_key(each)) || kind == RECORD_FREE) continue;
        each.head += RECORD_CARRIED - kind;
        if (header.used[fresh] >= count / 2) return go_on_unless("too many blocks are live");
        if (!put(fresh, each)) return false;
    }
    return true;
}

/* Starts the other half with the blocks that are live, so that each half can be read alone. Until
 * that is done, the file's header names the full half as the newer, and the other as incomplete. */
static COLD bool switch_halves(void) {
    uint64_t full = header.newer, fresh = !full;
    size_t capacity = (size_t)4 << (63 - __builtin_clzll(header.used[full]));
    header.used[fresh] = 0;
    if (!write_waiting(full)) return false;
    uint64_t *seen = libc.calloc(capacity, sizeof *seen);
    if (!seen) return go_on_unless("the host is out of memory");
    bool carried = put(fresh, record_of(RECORD_TIME, 0, 0, 0, written_ms)) && carry_sites() &&
                   carry_live_blocks(full, seen, capacity);
    libc.free(seen);
    if (!carried) return false;
    header.switches++;
    header.newer = fresh;
    return true;
}

static bool append(record entry) {
    if (UNLIKELY(header.used[header.newer] * sizeof entry == header.half_bytes) && !switch_halves())
        return false;
    return put(header.newer, entry);
}

static void append_timed(record entry) {
    uint64_t now = coarse_ms() - started_ms;
    record_kind kind = record_kind_of(entry);
    lock_acquire(&writing);
    bool timed = recording &&
                 (now <= written_ms || append(record_of(RECORD_TIME, 0, 0, 0, written_ms = now)));
    unsigned site = kind == RECORD_ALLOC ? (unsigned)(entry.value >> TRACE_SITE_SHIFT) : 0;
    while (timed && sites_written <= site) timed = write_site(append, sites_written++);
    if (timed && append(entry)) {
        unsigned device = record_device(entry);
        if (kind == RECORD_FREE) live[device] -= entry.value;
        if (kind == RECORD_ALLOC) live[device] += entry.value & TRACE_SIZE_MASK;
        if (kind == RECORD_STEP) header.runs[device].steps += entry.value;
        header.devices[device].peak_live = max_of(header.devices[device].peak_live, live[device]);
        /* These are rare, and are what explains a death. After the exit no later write is sure. */
        bool urgent =
            kind == RECORD_FAILED || kind == RECORD_HELD || kind == RECORD_HOST || header.ended;
        if (urgent || writes < WRITES_AT_START + now) write_waiting(header.newer);
    }
    lock_release(&writing);
}

void trace_event(record_kind kind, int device, unsigned stream, uint64_t address, uint64_t value) {
    if (recording)
        append_timed(record_of(kind, (unsigned)device, stream % TRACE_STREAMS,
                               address / SNUG_ALIGNMENT, value));
}

void trace_verdict(int device, const char *text) {
    lock_acquire(&writing);
    if (recording && write_text(append, (unsigned)device, 0, text)) write_waiting(header.newer);
    lock_release(&writing);
}

void trace_host_memory(void) {
    if (recording)
        append_timed(
            record_of(RECORD_HOST, 0, 0, host_memory_available(0) / MIB, host_memory_resident()));
}

void trace_device(int device, uint64_t size, uint64_t limit, uint64_t outside) {
    lock_acquire(&writing);
    header.runs[device].limit = limit;
    header.devices[device].size = size;
    header.devices[device].outside = outside;
    lock_release(&writing);
}

bool trace_is_open(void) { return recording; }

static void note_exit(void) {
    if (header.pid != (uint64_t)getpid()) return; /* a forked child, where the lock may be held */
    lock_acquire(&writing);
    header.ended = true;
    if (recording) write_waiting(header.newer);
    lock_release(&writing);
}

void snug_trace_stop_job(void) {
    header.stopped = true;
    note_exit();
    _exit(EXIT_SUCCESS);
}

snug_status trace_open(const char *path, uint64_t half_bytes) {
    if (header.version) return SNUG_OK; /* a trace that has ended is not begun again */
    uint64_t room = minus_or_zero(trace_file_limit(), TRACE_HEADER_BYTES);
    header = (trace_header){.version = TRACE_VERSION,
                            .half_bytes = min_of(half_bytes, round_down(room / 2, sizeof(record))),
                            .pid = (uint64_t)getpid(),
                            .started_unix = (uint64_t)time(NULL)};
    memcpy(header.magic, TRACE_MAGIC, sizeof header.magic);
    const char *cause = header.half_bytes < SMALLEST_HALF_BYTES
                            ? "the limit on a file's size (ulimit -f) is too low"
                            : trace_file_create(&file, path, &header);
    if (cause) {
        messages_log(LOG_ERROR, "no trace is recorded, since %s cannot be written: %s", path,
                     cause);
        return SNUG_OK;
    }
    started_ms = coarse_ms();
    atexit(note_exit);
    recording = true;
    return SNUG_OK;
}
