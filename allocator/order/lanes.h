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
    bool pinned;       /* it has been captured, and a graph may still use what it frees */
    struct pool *pool; /* set if this is a pool's lane, which is in no bucket and not in `all` */
    fence fence;
    free_index free[ZONES];
    uint64_t identity; /* transient: tells apart the streams that have had this handle */
    uint64_t thread;   /* whose per-thread default stream it is, or 0 */
    size_t references; /* transient: live and pending blocks, uses, stale spans, waiting calls */
    uint64_t unshared_from; /* its free spans stamped below this have been shared */
    use *first_awaited, *last_awaited;
    struct lane *next, *previous;
} lane;

enum { LANE_BUCKETS = 256 };

typedef struct {
    uint64_t clock;
    lane *legacy;
    lane *buckets[LANE_BUCKETS];
    lane *all;
    size_t count, count_after_collection;
    unsigned created;
    CUcontext context;
    bool fence_every_stream; /* memory leaves a lane only when all lasting streams have passed */
    uint64_t all_passed;     /* how far those have come; UINT64_MAX without that rule */
    lane shared;             /* settled memory, which any stream may take; not in `all` */
} lanes;

static inline void lane_hold(lane *lane) { lane->references += !lane->lasting; }
static inline void lane_drop(lane *lane) { lane->references -= !lane->lasting; }

snug_status lanes_start(lanes *lanes, CUcontext context);

WARM bool stream_is_legacy(CUstream stream) {
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_LEGACY;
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

/* The same, for a stream that must be of the heap's own context. */
snug_status lanes_resolve_own(lanes *lanes, CUstream stream, lane **found);

/* The lane on which the calling thread can act in the order of `earlier`'s stream. */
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
    return lane->free[ZONE_SMALL].summary || lane->free[ZONE_LARGE].summary;
}

/* Records the events after which all that `owner` has freed is settled; NULL for every lane that
 * holds memory. Streams that are being captured are left out. */
snug_status lanes_mark(lanes *lanes, const lane *owner);

snug_status lanes_poll(lanes *lanes);

/* Whether memory from before `stamp` still waits for a recorded event. */
bool lanes_outstanding(const lanes *lanes, uint64_t stamp);

static inline bool lanes_crowded(const lanes *lanes) {
    return lanes->count > 2 * lanes->count_after_collection + 16;
}

/* Destroys the transient lanes that nothing refers to. */
void lanes_collect(lanes *lanes);

#endif
