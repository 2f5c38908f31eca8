/* Spans tile the used part of every reserved range. All metadata lives on the host. */
#ifndef SNUG_SPAN_H
#define SNUG_SPAN_H

#include "base/libc.h"

typedef enum {
    SPAN_LIVE,    /* a caller's block; in the block table */
    SPAN_FREE,    /* in its lane's free index, whether or not memory backs it */
    SPAN_PENDING, /* freed, but a recorded stream may still use it */
    SPAN_EDGE,    /* closes the ring of a segment's spans */
    SPAN_TOP      /* closes the ring of a region that can grow */
} span_state;

/* Small blocks live apart, so that one of them never pins a large handle. */
typedef enum { ZONE_SMALL, ZONE_LARGE, ZONES } zone;
#define SMALL_BLOCK_BYTES (256 * KIB)

/* address + size == after->address, unless either is the edge. */
typedef struct span {
    uint64_t address, size;
    struct span *before, *after;
    struct span *next; /* in the list that the state names */
    union {
        struct span *previous; /* free */
        uint64_t born;         /* live: the bytes that had been allocated before it */
    };
    struct lane *lane;
    uint16_t size_class; /* free */
    uint8_t state, zone;
    uint8_t account;  /* live */
    uint16_t awaited; /* pending: streams that have yet to pass */
    union {
        uint64_t requested; /* live */
        uint64_t stamp; /* otherwise: the fence clock at its last free; 0 when settled for all */
    };
    union {
        struct use *uses; /* live */
        uint64_t ready;   /* otherwise: at least this many of its first bytes are backed */
    };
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

WARM zone zone_of(uint64_t size) { return size > SMALL_BLOCK_BYTES ? ZONE_LARGE : ZONE_SMALL; }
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

/* Cuts the first `size` bytes off `rest`, as if they were ready. The new span is on no list. */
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
    rest->ready -= size;
    return front;
}

/* `kept` swallows its neighbour `gone`, which is on no list. */
WARM void span_join(span_pool *pool, span *kept, span *gone) {
    const span *low = kept->after == gone ? kept : gone, *high = low->after;
    kept->ready = low->ready == low->size ? low->size + high->ready : low->ready;
    kept->address = low->address;
    kept->size += gone->size;
    kept->stamp = max_of(kept->stamp, gone->stamp);
    gone->before->after = gone->after;
    gone->after->before = gone->before;
    span_recycle(pool, gone);
}

#endif
