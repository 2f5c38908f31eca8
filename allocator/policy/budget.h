/* How much a device's heap may hold, and in what portions it grows. */
#ifndef SNUG_BUDGET_H
#define SNUG_BUDGET_H

#include "memory/backing.h"

/* Left to cuBLAS, NCCL and lazily loaded kernels, unless a block has nowhere else to go. */
#define HEADROOM_BYTES (512 * MIB)
/* Handles up to this size are limited by the capacity alone. */
#define PLAIN_HANDLE_BYTES (32 * MIB)
#define LARGEST_HANDLE_BYTES (128 * MIB)
enum { REMEMBERED_MISSES = 1024 };

/* `allocated` and `allocations` only ever grow, and serve as clocks. */
typedef struct {
    uint64_t live, requested, peak_requested, allocated, allocations;
} usage;

/* A miss is known by its size and the bytes that were live. Periods are in bytes allocated. */
typedef struct miss {
    uint64_t signature, seen_at, period, even_periods, even_since;
} miss;

typedef struct {
    uint64_t device_bytes;
    uint64_t limit, framework_limit;
    uint64_t preallocated, overflow;
    uint64_t high_water; /* the most live bytes that a miss has seen since the last trim */
    uint64_t grow_until;
    miss misses[REMEMBERED_MISSES];
} budget;

/* Bytes that could be created now, in whole granules. polite <= all. */
typedef struct {
    uint64_t polite; /* leaves the headroom */
    uint64_t all;
    uint64_t device_free;
} room;

static inline uint64_t budget_limit(const budget *budget) {
    return min_of(budget->device_bytes, min_of(budget->limit, budget->framework_limit));
}

snug_status budget_room(const budget *budget, const backing *backing, room *room);

/* Notes a miss that has to map memory, to find those that come back at even intervals. */
void budget_note_miss(budget *budget, uint64_t size, const usage *usage);

/* Growth that is preferred to moving idle memory: very little, except for one period of a step that
 * keeps remapping, which then has memory behind all its addresses and stops. */
uint64_t budget_slack(const budget *budget, const backing *backing, const usage *usage);

/* Whether clearly more is held than has ever been live. */
bool budget_has_surplus(const budget *budget, const backing *backing);

/* The largest handle to create for a block of `block_size`. `gaps` counts the free spans wider than
 * a plain handle: the blocks at the ends of each keep about one handle's worth from moving. */
uint64_t budget_handle_bytes(const backing *backing, const room *room, uint64_t block_size,
                             uint64_t gaps);

/* The least growth that is worth a handle, when there is room. */
uint64_t budget_growth_bytes(const backing *backing);

/* Whether the limit is near and `pinned`, the free bytes in partly used handles, has become much.
 */
bool budget_is_pinched(const backing *backing, const room *room, uint64_t pinned);

#endif
