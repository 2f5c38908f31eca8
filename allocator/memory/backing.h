/* Physical handles, the regions of addresses, and the mappings between them.
 *
 * A handle has at most one active mapping, and only that one can lie under blocks. Its others are
 * stale aliases, each wholly within one free span. A handle with no active mapping is loose, and no
 * work uses it. */
#ifndef SNUG_BACKING_H
#define SNUG_BACKING_H

#include "base/gauge.h"
#include "order/lanes.h"

#include <stdatomic.h>

typedef struct mapping {
    struct handle *handle;
    struct region *region;
    uint64_t address;
    struct mapping *sibling;         /* of the same handle */
    struct mapping *next, *previous; /* in `stale` */
    lane *lane;                      /* stale: who last used it, or NULL when that has settled */
    uint64_t stamp;
    bool accessible; /* false only after the driver refused access */
} mapping;

typedef struct handle {
    uint64_t id; /* the driver's handle, or a segment's address */
    uint64_t size;
    mapping *mappings, *active;
    struct handle *next, *previous; /* in `loose` */
    /* Scratch of one miss; see idle.h and fill.c. */
    uint64_t survey;
    span *idle_in;
    struct handle *next_idle;
    uint64_t claim;
    const mapping *destination;
} handle;

typedef struct region {
    uint64_t base, size;
    uint64_t top; /* spans tile the addresses from `base` up to here */
    zone zone;
    mapping **by_granule;
    span edge;
    struct region *next, *previous;
} region;

typedef struct {
    CUdevice device;
    bool virtual_memory; /* without it, each handle is a cuMemAlloc segment and its own region */
    bool exportable, rdma_capable, on_host;
    uint64_t granule, region_bytes;
    CUmemAccessDesc access[MAX_DEVICES + 1]; /* the first is where the memory lies */
    size_t access_count;
    region *regions;
    mapping *stale; /* newest first */
    handle *loose;
    gauge held, handles;
    uint64_t incoming, releasing; /* bytes on their way while the lock is left */
    uint64_t mapping_count, stale_count, address_space;
    _Atomic uint64_t lowest, highest; /* bound all regions; read without the lock */
} backing;

/* Whether host memory can stand behind the device's addresses. */
bool backing_can_use_host(CUdevice device);

/* `on_host` is set beforehand. */
snug_status backing_start(backing *backing, CUdevice device, uint64_t device_bytes);

static inline bool is_segment(const region *region) { return region->edge.state == SPAN_EDGE; }

static inline uint64_t mapping_end(const mapping *mapping) {
    return mapping->address + mapping->handle->size;
}

static inline mapping *backing_mapping_at(const backing *backing, const region *region,
                                          uint64_t address) {
    return region->by_granule[(address - region->base) / backing->granule];
}

static inline bool mapping_is_active(const mapping *mapping) {
    return mapping->handle->active == mapping;
}

static inline bool mapping_is_settled(const lanes *lanes, const mapping *stale) {
    return !stale->lane || stale->stamp <= lanes_settled(lanes, stale->lane);
}

/* Adds an empty region of at least `least` bytes. */
snug_status backing_reserve(backing *backing, zone zone, uint64_t least, region **created);

/* Adds a loose handle. */
snug_status backing_create(backing *backing, uint64_t size, handle **created);

/* Adds a loose handle that is a segment, with its own empty region and its stale mapping. Its
 * memory is `given`, or else from cuMemAlloc. */
snug_status backing_create_segment(backing *backing, zone zone, uint64_t size, void *given,
                                   mapping **stale);

/* Adds a stale mapping where there is none. */
snug_status backing_map(backing *backing, handle *handle, region *region, uint64_t address,
                        mapping **stale);

/* Removes a stale mapping, which must be settled. A segment's region goes with it. */
snug_status backing_unmap(backing *backing, mapping *stale);

/* Gives a loose handle with no mappings to the driver. For a segment this waits for the device, so
 * the caller splits it up and leaves the lock around the middle. */
void backing_begin_release(backing *backing, handle *handle);
snug_status backing_release(const backing *backing, const handle *handle);
void backing_end_release(backing *backing, handle *handle, bool released);

/* Makes the handle loose. Work of `lane`, if not NULL, may use the old address up to `stamp`. */
void backing_deactivate(backing *backing, handle *handle, lane *lane, uint64_t stamp);

/* The reverse, for any mapping of a loose handle. */
void backing_activate(backing *backing, mapping *stale);

snug_status backing_add_peer(backing *backing, CUdevice peer);

#endif
