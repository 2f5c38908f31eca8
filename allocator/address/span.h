/* Spans tile every reserved range. All metadata lives on the host. */
#ifndef SNUG_SPAN_H
#define SNUG_SPAN_H

#include "base/libc.h"

typedef enum {
    SPAN_LIVE,    /* a caller's block; in the block table */
    SPAN_FREE,    /* has memory behind it; in its lane's free index */
    SPAN_PENDING, /* freed, but a stream other than its own may still use it */
    SPAN_VACANT,  /* whole granules with no memory behind them; in its lane's vacancy index */
    SPAN_EDGE     /* has no size: closes a region's ring, or holds a place during a miss */
} span_state;

/* Each zone has regions of its own, so that blocks of different sizes do not share a handle. A
 * span has its region's zone, unless its handles were rezoned. The mapped zones come first. In
 * ZONE_WHOLE a block has handles that were made for it, so its free spans neither join nor split:
 * they wait for a block of the same size. */
typedef enum {
    ZONE_SMALL,
    ZONE_LOWER_MEDIUM,
    ZONE_UPPER_MEDIUM,
    ZONE_LARGE,
    ZONE_FINE, /* takes the place of the three above while the device is nearly full */
    ZONE_WHOLE,
    ZONE_SMALL_SEGMENTS,
    ZONE_LARGE_SEGMENTS,
    ZONES,
    MAPPED_ZONES = ZONE_SMALL_SEGMENTS
} zone;

/* The bands of sizes are numbered as the first four zones. A heap says which zone serves each. */
enum { SIZE_BANDS = ZONE_LARGE + 1 };
#define SMALL_BLOCK_BYTES MIB
#define LOWER_MEDIUM_BLOCK_BYTES (13 * MIB / 4)
#define LARGE_BLOCK_BYTES (10 * MIB)
#define LEAST_WHOLE_BYTES (16 * MIB)

/* A page is a handle that blocks may share. A block keeps less than one page at each of its ends
 * from being reused, and no page is larger than those of PyTorch's expandable segments. */
#define LARGEST_PAGE_BYTES (20 * MIB)

/* What pausing must know of a block. */
enum { BLOCK_EXPORTED = 1, BLOCK_DISCARDABLE = 2 };

/* address + size == after->address, unless either is the edge. */
typedef struct span {
    uint64_t address, size;
    struct span *before, *after;
    struct span *next; /* in the list that the state names */
    union {
        struct span *previous; /* free or vacant */
        uint64_t born;         /* live: the bytes that had been allocated before it */
    };
    struct lane *lane;
    union {
        uint16_t size_class; /* free or vacant */
        uint16_t site;       /* live: see insight/sites.h */
    };
    uint8_t state, zone;
    uint8_t account, marks; /* live */
    uint16_t awaited;       /* pending: streams that have yet to pass */
    union {
        uint64_t requested; /* live */
        uint64_t stamp; /* otherwise: the fence clock at its last free; 0 when settled for all */
    };
    struct use *uses; /* live, or pending and unfenced */
    struct region *region;
    /* Live, during overflow; see lifetimes.h. */
    uint64_t tracked_since : 49, lifetime_key : 14, brief : 1;
} span;

/* Nodes are recycled, never returned: there are at most as many as there were spans at the peak. */
typedef struct {
    span *spare;
    size_t spare_count;
    struct span_chunk *chunks;
} span_pool;

/* After this, `count` calls of span_new or span_split cannot fail. */
snug_status span_reserve(span_pool *pool, size_t count);

WARM unsigned band_of(uint64_t size) {
    return (unsigned)(size > SMALL_BLOCK_BYTES) + (size > LOWER_MEDIUM_BLOCK_BYTES) +
           (size >= LARGE_BLOCK_BYTES);
}

static inline bool zone_may_be_rezoned(zone zone) {
    return zone > ZONE_SMALL && zone <= ZONE_LARGE;
}

static inline zone segment_zone_of(unsigned band) {
    return band == ZONE_SMALL ? ZONE_SMALL_SEGMENTS : ZONE_LARGE_SEGMENTS;
}

WARM void *pointer_to(const span *block) { return (void *)(uintptr_t)block->address; }
WARM uint64_t span_end(const span *span) { return span->address + span->size; }

WARM span *span_new(span_pool *pool) {
    span *fresh = pool->spare;
    pool->spare = fresh->next;
    pool->spare_count--;
    return fresh;
}

WARM void span_recycle(span_pool *pool, span *span) {
    span->next = pool->spare;
    pool->spare = span;
    pool->spare_count++;
}

/* Cuts the first `size` bytes off `rest`. The new span is on no list. */
WARM span *span_split(span_pool *pool, span *rest, uint64_t size) {
    span *front = span_new(pool);
    front->address = rest->address;
    front->size = size;
    front->before = rest->before;
    front->after = rest;
    front->lane = rest->lane;
    front->zone = rest->zone;
    front->region = rest->region;
    rest->before->after = front;
    rest->before = front;
    rest->address += size;
    rest->size -= size;
    return front;
}

WARM void span_unlink(span_pool *pool, span *gone) {
    gone->before->after = gone->after;
    gone->after->before = gone->before;
    span_recycle(pool, gone);
}

/* `kept` swallows its neighbour `gone`, which is on no list. */
WARM void span_join(span_pool *pool, span *kept, span *gone) {
    kept->address = min_of(kept->address, gone->address);
    kept->size += gone->size;
    kept->stamp = max_of(kept->stamp, gone->stamp);
    span_unlink(pool, gone);
}

#endif
