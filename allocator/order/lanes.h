/* A lane is what one stream has freed, and may therefore reuse at once.
 *
 * A lasting lane's stream is never destroyed, so it is marked only when someone needs its memory.
 * A transient lane's stream may be gone after any call, so each of its frees is marked. */
#ifndef SNUG_LANES_H
#define SNUG_LANES_H

#include "address/size_classes.h"
#include "order/fence.h"

/* A recorded use of a block: on the block while that is live, then in the lane's queue. */
typedef struct use {
    struct use *next;
    struct lane *lane;
    span *block;
} use;

typedef struct lane {
    struct lane *next_in_bucket;
    unsigned number; /* in traces; the legacy stream is 0 */
    bool lasting;
    bool captured;     /* its stream has been captured, and a graph may still use what it frees */
    bool green;        /* synchronising the heap's context waits for this lane's context too */
    struct pool *pool; /* set if this is a pool's lane, which is in no bucket and not in `all` */
    fence fence;
    uint64_t identity; /* transient: tells apart the streams that have had this handle */
    uint64_t thread;   /* whose per-thread default stream it is, or 0 */
    size_t references; /* transient: live and pending blocks, uses, stale aliases, waiting calls */
    uint64_t left_alias_at; /* the newest stamp of a stale alias that its work may be using */
    use *first_awaited, *last_awaited;
    struct lane *next, *previous;
    span_index free[ZONES];
    span_index vacant[MAPPED_ZONES]; /* the addresses into which it grows */
} lane;

enum { LANE_BUCKETS = 256 };

typedef struct {
    uint64_t clock;
    lane *legacy;
    CUcontext context;       /* the primary one */
    bool has_other_contexts; /* a caller has had a further context of this device current */
    lane *buckets[LANE_BUCKETS];
    lane *all;
    lane *next_in_turn; /* where lanes_catch_up goes on */
    size_t count, count_after_collection;
    unsigned created;
    CUdevice device;
    bool fence_every_stream; /* memory leaves a lane only when all lasting streams have passed */
    uint64_t all_passed;     /* how far those have come; UINT64_MAX without that rule */
    lane common; /* of no stream: its spans are settled, and any lane may take them; not in `all` */
} lanes;

static inline void lane_hold(lane *lane) { lane->references += !lane->lasting; }
static inline void lane_drop(lane *lane) { lane->references -= !lane->lasting; }

snug_status lanes_start(lanes *lanes, CUdevice device, CUcontext context);

WARM bool stream_is_legacy(CUstream stream) {
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_LEGACY;
}

/* These handles mean a stream of whichever context is current. */
WARM bool stream_is_implicit(CUstream stream) {
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD;
}

/* As callers name it. */
static inline void *lane_stream(const lane *lane) {
    return stream_is_legacy(lane->fence.stream) ? NULL : lane->fence.stream;
}

WARM size_t lanes_bucket(CUstream stream) { return scramble((uintptr_t)stream) >> 56; }

WARM lane *lanes_find_lasting(const lanes *lanes, CUstream stream) {
    if (stream_is_legacy(stream)) return lanes->legacy;
    lane *found = lanes->buckets[lanes_bucket(stream)];
    while (found && !(found->fence.stream == stream && found->lasting))
        found = found->next_in_bucket;
    return found;
}

/* The lane of a stream that the caller has just passed in. */
snug_status lanes_resolve(lanes *lanes, CUstream stream, lane **found);

/* The same, for a stream that must be of the heap's own device. */
snug_status lanes_resolve_own(lanes *lanes, CUstream stream, lane **found);

/* The lane on which the calling thread can act in the order of `earlier`'s stream. For an implicit
 * stream that may be the lane of another context; see lane_is_out_of_reach. */
snug_status lanes_resolve_again(lanes *lanes, lane *earlier, lane **found);

snug_status lanes_vouch(lanes *lanes, CUstream stream);

/* The lane of the legacy stream of another device's context. */
snug_status lanes_of_peer(lanes *lanes, CUcontext peer, lane **found);

void lanes_fence_every_stream(lanes *lanes);

/* Stamps up to this one are settled: no work from before such a free can still be running. */
static inline uint64_t lanes_settled(const lanes *lanes, const lane *lane) {
    return min_of(lane->fence.passed, lanes->all_passed);
}

static inline bool span_is_settled(const lanes *lanes, const span *span) {
    return !span->stamp || span->stamp <= lanes_settled(lanes, span->lane);
}

static inline bool lane_has_free(const lane *lane) {
    uint64_t any = 0;
    for (zone zone = 0; zone < ZONES; zone++) any |= lane->free[zone].summary;
    return any;
}

/* An implicit stream of a further context can be named only while the caller has that context
 * current, because it may have been destroyed since. */
static inline bool lane_is_out_of_reach(const lane *lane) {
    return lane->fence.relay && stream_is_implicit(lane->fence.stream) &&
           lane->fence.foreign_context != driver_callers_context();
}

/* Whether a block waits for this lane although no mark covers it, as its stream was out of reach.
 */
static inline bool lane_owes_mark(const lane *lane) {
    return !lane->lasting && lane->first_awaited &&
           lane->last_awaited->block->stamp > lane->fence.marked;
}

/* Records the events after which all that has been freed is settled. Streams that are being
 * captured are left out. */
snug_status lanes_mark(lanes *lanes);

snug_status lanes_poll(lanes *lanes);

/* Polls and marks `own` and at most `others` further lanes, which take turns, so that a later miss
 * finds their memory settled and no miss pays for all streams. */
snug_status lanes_catch_up(lanes *lanes, lane *own, size_t others);

/* Whether memory from before `stamp` still waits for a recorded event. */
bool lanes_outstanding(const lanes *lanes, uint64_t stamp);

static inline bool lanes_crowded(const lanes *lanes) {
    return lanes->count > 2 * lanes->count_after_collection + 16;
}

/* Destroys a transient lane that nothing refers to. */
void lanes_destroy(lanes *lanes, lane *lane);

#endif
