#include "insight/trace.h"

#include "base/lock.h"
#include "platform/driver.h"
#include "platform/host_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Disk space is claimed ahead, since a mapped page that finds none kills the process. */
#define CLAIM_BYTES MIB

static lock writing;
static trace_header *_Atomic header;
static int file;
static uint64_t claimed, started_ms, written_ms, live[TRACE_DEVICES];

static uint64_t coarse_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static record *half_of(trace_header *head, uint64_t half) {
    return (record *)((char *)head + TRACE_HEADER_BYTES + half * head->half_bytes);
}

static bool stop(const char *cause) {
    messages_log(LOG_ERROR, "the trace ends here: %s", cause);
    header = NULL;
    return false;
}

static bool put(trace_header *head, uint64_t half, record entry) {
    record *place = half_of(head, half) + head->used[half];
    if (UNLIKELY((uint64_t)((char *)place - (char *)head) >= claimed)) {
        int error = posix_fallocate(file, (off_t)claimed, CLAIM_BYTES);
        if (error) return stop(strerror(error));
        claimed += CLAIM_BYTES;
    }
    *place = entry;
    atomic_signal_fence(
        memory_order_release); /* a kill must not find the count ahead of the record */
    head->used[half]++;
    return true;
}

/* Read backwards, a block is live at the end if its address is first seen being allocated. */
static bool is_first_sight(uint64_t *seen, size_t capacity, uint64_t key) {
    size_t slot = scramble(key) >> (64 - __builtin_ctzll(capacity));
    while (seen[slot] && seen[slot] != key + 1) slot = (slot + 1) % capacity;
    bool first = !seen[slot];
    seen[slot] = key + 1;
    return first;
}

/* Starts the other half with the blocks that are live, so that each half can be read alone. */
static COLD bool switch_halves(trace_header *head) {
    uint64_t full = head->newer, fresh = !full, count = head->used[full];
    size_t capacity = (size_t)4 << (63 - __builtin_clzll(count));
    uint64_t *seen = libc.calloc(capacity, sizeof *seen);
    if (!seen) return stop("the host is out of memory");
    head->used[fresh] = 0;
    bool writable = put(head, fresh, record_of(RECORD_TIME, 0, 0, 0, written_ms));
    for (uint64_t i = count; i-- > 0 && writable;) {
        record each = half_of(head, full)[i];
        record_kind kind = record_kind_of(each);
        if (kind != RECORD_ALLOC && kind != RECORD_FREE && kind != RECORD_CARRIED) continue;
        if (!is_first_sight(seen, capacity, record_key(each)) || kind == RECORD_FREE) continue;
        each.head += RECORD_CARRIED - kind;
        writable = head->used[fresh] < count / 2 ? put(head, fresh, each)
                                                 : stop("too many blocks are live");
    }
    libc.free(seen);
    if (!writable) {
        head->used[fresh] = 0;
        return false;
    }
    head->switches++;
    head->newer = fresh;
    return true;
}

static bool append(trace_header *head, record entry) {
    if (UNLIKELY(head->used[head->newer] == head->half_bytes / sizeof entry) &&
        !switch_halves(head))
        return false;
    return put(head, head->newer, entry);
}

static void append_timed(record entry) {
    uint64_t now = coarse_ms() - started_ms;
    lock_acquire(&writing);
    trace_header *head = atomic_load_explicit(&header, memory_order_acquire);
    bool timed = head && (now <= written_ms ||
                          append(head, record_of(RECORD_TIME, 0, 0, 0, written_ms = now)));
    if (timed && append(head, entry)) {
        unsigned device = record_device(entry);
        if (record_kind_of(entry) == RECORD_FREE) live[device] -= entry.value;
        if (record_kind_of(entry) == RECORD_ALLOC) live[device] += entry.value;
        head->devices[device].peak_live = max_of(head->devices[device].peak_live, live[device]);
    }
    lock_release(&writing);
}

void trace_event(record_kind kind, int device, unsigned stream, uint64_t address, uint64_t value) {
    if (header)
        append_timed(record_of(kind, (unsigned)device, stream % TRACE_STREAMS,
                               address / SNUG_ALIGNMENT, value));
}

void trace_host_memory(void) {
    if (header)
        append_timed(
            record_of(RECORD_HOST, 0, 0, host_memory_available(0) / MIB, host_memory_resident()));
}

void trace_device(int device, uint64_t size, uint64_t outside) {
    trace_header *head = header;
    if (!head) return;
    head->devices[device].size = size;
    head->devices[device].outside = outside;
}

bool trace_is_open(void) { return header; }

static void note_exit(void) {
    trace_header *head = header;
    if (head && head->pid == (uint64_t)getpid()) head->ended = true;
}

snug_status trace_open(const char *path, uint64_t half_bytes) {
    char own_path[PATH_MAX + 16];
    const int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
    if (header) return SNUG_OK;
    file = open(path, flags, 0666);
    if (file < 0 && errno == EEXIST) {
        snprintf(own_path, sizeof own_path, "%s.%d", path, getpid());
        messages_log(LOG_ERROR, "%s exists, so this process records to %s", path, own_path);
        file = open(path = own_path, flags, 0666);
    }
    int error = file < 0 ? errno : posix_fallocate(file, 0, CLAIM_BYTES);
    trace_header *head = error ? MAP_FAILED
                               : mmap(NULL, TRACE_HEADER_BYTES + 2 * half_bytes,
                                      PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (head == MAP_FAILED) {
        snug_status status = FAIL(SNUG_ERROR_INVALID_OPTION, "SNUG_TRACE: %s cannot be written: %s",
                                  path, strerror(error ? error : errno));
        if (file >= 0 && !close(file)) unlink(path);
        return status;
    }
    *head = (trace_header){.version = TRACE_VERSION,
                           .half_bytes = half_bytes,
                           .pid = (uint64_t)getpid(),
                           .started_unix = (uint64_t)time(NULL)};
    memcpy(head->magic, TRACE_MAGIC, sizeof head->magic);
    claimed = CLAIM_BYTES;
    started_ms = coarse_ms();
    atexit(note_exit);
    header = head;
    return SNUG_OK;
}
