/* How much a heap may grow, and in what handles. docs/policy.md gives the reason for each rule. */
#ifndef SNUG_BUDGET_H
#define SNUG_BUDGET_H

#include "heap/heap.h"

/* A handle that lies wholly within one block wastes nothing. This only keeps trimming precise. */
#define LARGEST_HANDLE_BYTES (256 * MIB)

/* What the policy remembers of one heap. The heap's lock guards it. */
typedef struct {
    bool aliasing;
    struct {
        uint64_t live_at_start;
        uint64_t high_water; /* the most live bytes that a miss has seen */
        /* The same within the current window of bytes allocated, and the one before. */
        uint64_t recent_peaks[2], window_end;
        uint64_t whole_bytes;   /* of the blocks that were put in ZONE_WHOLE */
        uint64_t exact_bytes;   /* of all blocks that were given an exact end */
        uint64_t rounded_bytes; /* what those of them lost that ended on a large handle instead */
        uint64_t moved_bytes;   /* of pages that changed their address */
        uint64_t
            crossed_bytes; /* of pages that left their zone, where rezoning could have helped */
    } since_trim;
    struct {
        uint64_t due_at, window; /* in bytes allocated; `due_at` is 0 while none is owed */
        uint64_t watched_since;  /* on the fence clock, or 0 */
    } headroom;
    uint64_t waits, waiting_calls;
    uint64_t calls_under_way; /* misses that may have left the lock, and hold their lanes */
} budget;

/* Bytes that could be created now, in whole granules. outside_headroom <= all. */
typedef struct {
    uint64_t outside_headroom, all;
    uint64_t device_free;
} room;

/* How one block gets its memory. */
typedef struct {
    zone zone;
    uint64_t page;
    /* Its handles end within it, but for a single granule that it shares with the next block. Up to
     * `rounding` bytes may be left unused to save that granule's own handle. */
    bool ends_exactly;
    uint64_t rounding;
    uint64_t slack; /* growth that is preferred to taking idle memory from elsewhere */
} layout;

/* Left to cuBLAS, NCCL and lazily loaded kernels. */
uint64_t budget_headroom(const heap *heap);

snug_status budget_room(const heap *heap, const source *source, room *room);

/* Notes the live bytes after a miss, and that the cache has been emptied. */
void budget_note_demand(budget *budget, const heap *heap);
void budget_note_trim(budget *budget, heap *heap);

/* Sends blocks to ZONE_FINE if, with `size` more, the device is or lately was nearly full. */
void budget_choose_zones(const budget *budget, heap *heap, const room *room, uint64_t size);

/* For a block of `size` that belongs in `zone`. Only one whose memory `can_move` ends exactly. */
layout budget_layout(const budget *budget, const heap *heap, const room *room, zone zone,
                     uint64_t size, bool can_move, bool can_overflow);

void budget_note_block(budget *budget, const heap *heap, const layout *layout, const span *block);

/* Whether moving memory has cost more than leaving the headroom is worth. */
bool budget_prefers_headroom(const budget *budget, const heap *heap);

/* Whether so much has passed between zones that medium blocks should put up with large pages. */
bool budget_prefers_rezoning(const budget *budget, const heap *heap);

/* The size of a new segment for a block of `size`. */
uint64_t budget_segment_bytes(const source *source, uint64_t size);

#endif
