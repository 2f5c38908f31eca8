/* Physical handles, the regions of addresses, and the mappings between them.
 *
 * A handle has at most one active mapping, and only that one can lie under blocks. Its others are
 * stale aliases, each wholly within one vacant span. A handle with no active mapping is loose. */
#ifndef SNUG_BACKING_H
#define SNUG_BACKING_H

#include "base/gauge.h"
#include "base/lock.h"
#include "memory/source.h"
#include "order/lanes.h"

typedef struct mapping {
    struct handle *handle;
    struct region *region;
    uint64_t address;
    struct mapping *sibling;         /* of the same handle */
    struct mapping *next, *previous; /* in `stale` */
    lane *lane;                      /* stale: who last used it, or NULL when that has settled */
    uint64_t stamp;
    bool unmapped;   /* its handle sleeps; see sleep.h */
    bool accessible; /* false only after the driver refused access */
} mapping;

typedef struct handle {
    uint64_t id; /* the driver's handle, or a segment's address; 0 while it sleeps */
    uint64_t size;
    const source *source;
    void *stream; /* a segment's: for which it was made */
    mapping *mappings, *active;
    struct handle *next, *previous; /* in `loose` */
    uint64_t freed_at; /* the stamp of the last free on it, while someone is watching for that */
    bool leaves;       /* during a pause: its bytes have been saved, and its memory goes back */
} handle;

/* A reservation of addresses. A segment is a region of its own, with one handle behind all of it.
 */
typedef struct region {
    uint64_t base, size;
    uint64_t used_until; /* nothing has ever been mapped from here on */
    zone zone;
    mapping **by_granule;
    span edge;
    struct region *next, *previous;
} region;

typedef struct {
    source own;   /* what the heap normally grows from */
    source plain; /* what it grows from when blocks must be plain memory */
    CUmemAccessDesc access[MAX_DEVICES + 1];
    size_t access_count;
    region *regions;
    mapping *stale, *oldest_stale;
    handle *loose;
    gauge held, handles;
    uint64_t foreign;             /* the part of `held` that comes from users' allocators */
    uint64_t asleep;              /* the part of `held` that a pause has returned */
    uint64_t incoming, releasing; /* bytes on their way while the lock is left */
    uint64_t segments, mapping_count, stale_count, address_space;
    _Atomic uint64_t lowest, highest; /* bound all regions; read without the lock */
} backing;

snug_status backing_start(backing *backing, CUdevice device,
                          snug_status (*start_source)(source *, CUdevice));

static inline uint64_t backing_awake(const backing *backing) {
    return backing->held.current - backing->asleep;
}

static inline bool is_segment(const region *region) { return region->zone >= MAPPED_ZONES; }

static inline uint64_t mapping_end(const mapping *mapping) {
    return mapping->address + mapping->handle->size;
}

static inline mapping *backing_mapping_at(const backing *backing, const region *region,
                                          uint64_t address) {
    return region->by_granule[is_segment(region) ? 0
                                                 : (address - region->base) >>
                                                       __builtin_ctzll(backing->own.granule)];
}

/* The first mapping that lies at `address`, or starts between there and `end`; else NULL. */
static inline mapping *backing_next_mapping(const backing *backing, const region *region,
                                            uint64_t address, uint64_t end) {
    for (; address < end; address += backing->own.granule) {
        mapping *found = backing_mapping_at(backing, region, address);
        if (found) return found;
    }
    return NULL;
}

#define MAPPINGS_EACH(each, backing, region, start, end)                                           \
    for (mapping * (each) = backing_next_mapping(backing, region, start, end); each;               \
         (each) = backing_next_mapping(backing, region, mapping_end(each), end))

static inline bool mapping_is_active(const mapping *mapping) {
    return mapping->handle->active == mapping;
}

static inline bool mapping_is_settled(const lanes *lanes, const mapping *stale) {
    return !stale->lane || stale->stamp <= lanes_settled(lanes, stale->lane);
}

/* The newest stale alias of the handle that work may still be using, or NULL. All such are of one
 * lane, because a handle goes to another lane only once it has settled. */
const mapping *backing_busy_alias(const lanes *lanes, const handle *handle);

/* Adds a region with no spans: of `wanted` bytes if the driver allows, and at least of `least`. */
snug_status backing_reserve(backing *backing, zone zone, uint64_t wanted, uint64_t least,
                            region **created);

/* Adds a loose handle of the heap's own source. `*created` is NULL if that has no memory. */
snug_status backing_create(backing *backing, uint64_t size, handle **created);

/* Adds a loose handle that is a segment, with its own region and its stale mapping. `*stale` is
 * NULL if the source has no memory. */
snug_status backing_create_segment_unlocking(backing *backing, lock *lock, const source *source,
                                             zone zone, uint64_t size, void *stream,
                                             mapping **stale);

/* Makes the region's table give `entry` for all addresses of `place`. */
void backing_enter_in_table(const backing *backing, const mapping *place, mapping *entry);

/* Adds a stale mapping where there is none. */
snug_status backing_map(backing *backing, handle *handle, region *region, uint64_t address,
                        mapping **stale);

/* Removes a stale mapping, which must be settled. A segment's region goes with it. */
snug_status backing_unmap(backing *backing, mapping *stale);

/* Unmaps a loose, settled handle everywhere and returns it to its source. Leaves the lock meanwhile
 * if that may block. */
snug_status backing_release_unlocking(backing *backing, lock *lock, handle *handle);

/* Makes the handle loose. Work of `lane`, if not NULL, may use the old address up to `stamp`. */
void backing_deactivate(backing *backing, handle *handle, lane *lane, uint64_t stamp);

/* The reverse, for any mapping of a loose handle. */
void backing_activate(backing *backing, mapping *stale);

/* Lets `peer` reach all present and future mappings. After a refusal it gets no further ones. */
snug_status backing_add_peer(backing *backing, CUdevice peer);

#endif
