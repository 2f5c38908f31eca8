/* Chooses the addresses of a block that no free span of its lane can hold. */
#ifndef SNUG_PLACEMENT_H
#define SNUG_PLACEMENT_H

#include "policy/idle.h"
#include "policy/request.h"

/* From `start` on, the block's addresses are free or vacant. `holder` is the span at `start`. */
typedef struct {
    span *holder;
    uint64_t start;
} place;

/* Another lane's free span that has settled and holds the block; or no holder. */
place placement_borrow(const request *request, zone zone);

/* A place beside the lane's own memory; or no holder. If the block `grows` the heap, that is the
 * smallest gap that holds it, and otherwise the one that needs the fewest mappings. */
place placement_beside(const request *request, const layout *layout, bool grows,
                       idle_search revivals);

/* Whether a block at `start` could use this mapping, if its handle were idle. In ZONE_WHOLE it
 * would reach too far. */
static inline bool placement_may_revive(const mapping *found, uint64_t start) {
    return !mapping_is_active(found) && found->accessible && found->address >= start &&
           found->region->zone != ZONE_WHOLE;
}

/* A place with nothing above it for a page's length, where handles of any size fit. */
snug_status placement_blank(const request *request, zone zone, place *found);

#endif
