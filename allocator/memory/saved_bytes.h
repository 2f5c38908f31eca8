/* Copies of device ranges in pinned host memory. Pinning is far slower than copying, so the buffers
 * stay for the next time. */
#ifndef SNUG_SAVED_BYTES_H
#define SNUG_SAVED_BYTES_H

#include "platform/driver.h"

typedef struct {
    struct region *region;
    uint64_t address, size;
    char *copy; /* NULL for a range that comes back as zeros */
} saved_range;

typedef struct {
    struct pinned_buffer *buffers;
    saved_range *ranges;
    size_t count, capacity;
    uint64_t bytes; /* that are copied */
} saved_bytes;

/* Notes a range. Those of a region are added by rising address, so that neighbours join. */
snug_status saved_add(saved_bytes *saved, struct region *region, uint64_t address, uint64_t size,
                      bool is_kept);

/* Copies all ranges to the host, and waits for that. SNUG_ERROR_HOST_MEMORY if it has no room. */
snug_status saved_copy_out(saved_bytes *saved);

/* Starts to copy a part of one range back, on the legacy stream. */
snug_status saved_copy_in(const saved_range *range, uint64_t from, uint64_t to);

/* Forgets the ranges. */
void saved_clear(saved_bytes *saved);

/* There must be no ranges. */
snug_status saved_release_buffers(saved_bytes *saved);

#endif
