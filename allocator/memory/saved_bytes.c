#include "memory/saved_bytes.h"

#include "platform/host_memory.h"

#include <string.h>

/* The copies are laid end to end through the buffers, and no range crosses from one to the next. */
#define BUFFER_BYTES (16 * MIB)

typedef struct pinned_buffer {
    struct pinned_buffer *next;
    void *memory;
} pinned_buffer;

/* Stands for a copy's place until the buffers exist. */
static char unplaced;

static snug_status append(saved_bytes *saved, saved_range range) {
    if (saved->count == saved->capacity) {
        saved_range *grown;
        size_t capacity = max_of(64, 2 * saved->capacity);
        TRY(NEW(grown, capacity));
        if (saved->count) memcpy(grown, saved->ranges, saved->count * sizeof *grown);
        libc.free(saved->ranges);
        saved->ranges = grown;
        saved->capacity = capacity;
    }
    saved->ranges[saved->count++] = range;
    return SNUG_OK;
}

/* There is a last range as soon as any byte is kept. */
static bool continues_last(const saved_bytes *saved, const struct region *region,
                           uint64_t address) {
    const saved_range *last = &saved->ranges[saved->count - 1];
    return last->copy && last->region == region && last->address + last->size == address;
}

snug_status saved_add(saved_bytes *saved, struct region *region, uint64_t address, uint64_t size,
                      bool is_kept) {
    for (uint64_t part; size; address += part, size -= part) {
        uint64_t used = saved->bytes % BUFFER_BYTES;
        part = is_kept ? min_of(size, BUFFER_BYTES - used) : size;
        if (is_kept && used && continues_last(saved, region, address))
            saved->ranges[saved->count - 1].size += part;
        else
            TRY(append(saved, (saved_range){region, address, part, is_kept ? &unplaced : NULL}));
        if (is_kept) saved->bytes += part;
    }
    return SNUG_OK;
}

static snug_status no_room(uint64_t bytes) {
    return FAIL(SNUG_ERROR_HOST_MEMORY,
                "the host has no room for %s of tensors, so nothing was paused", SIZE_TEXT(bytes));
}

static snug_status add_buffer(saved_bytes *saved) {
    pinned_buffer *fresh;
    TRY(NEW(fresh, 1));
    snug_status status = CUDA(cuMemHostAlloc, &fresh->memory, BUFFER_BYTES, 0);
    if (status != SNUG_OK) {
        libc.free(fresh);
        return status == SNUG_ERROR_OUT_OF_MEMORY ? no_room(saved->bytes) : status;
    }
    fresh->next = saved->buffers;
    saved->buffers = fresh;
    return SNUG_OK;
}

static snug_status pin_enough(saved_bytes *saved) {
    uint64_t pinned = 0;
    for (const pinned_buffer *each = saved->buffers; each; each = each->next)
        pinned += BUFFER_BYTES;
    if (saved->bytes > pinned && saved->bytes - pinned > host_memory_to_spare(pinned))
        return no_room(saved->bytes);
    for (; pinned < saved->bytes; pinned += BUFFER_BYTES) TRY(add_buffer(saved));
    return SNUG_OK;
}

snug_status saved_copy_out(saved_bytes *saved) {
    TRY(pin_enough(saved));
    const pinned_buffer *buffer = saved->buffers;
    uint64_t used = 0;
    for (saved_range *each = saved->ranges; buffer && each < saved->ranges + saved->count; each++) {
        if (!each->copy) continue;
        each->copy = (char *)buffer->memory + used;
        TRY(CUDA(cuMemcpyDtoHAsync, each->copy, each->address, each->size, NULL));
        used = (used + each->size) % BUFFER_BYTES;
        if (!used) buffer = buffer->next;
    }
    return driver_check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

snug_status saved_copy_in(const saved_range *range, uint64_t from, uint64_t to) {
    return range->copy ? CUDA(cuMemcpyHtoDAsync, from, range->copy + (from - range->address),
                              to - from, NULL)
                       : CUDA(cuMemsetD8Async, from, 0, to - from, NULL);
}

void saved_clear(saved_bytes *saved) {
    libc.free(saved->ranges);
    *saved = (saved_bytes){.buffers = saved->buffers};
}

snug_status saved_release_buffers(saved_bytes *saved) {
    for (pinned_buffer *gone; (gone = saved->buffers); libc.free(gone)) {
        TRY(CUDA(cuMemFreeHost, gone->memory));
        saved->buffers = gone->next;
    }
    return SNUG_OK;
}
