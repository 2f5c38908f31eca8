/* Puts memory behind a block's addresses, and makes the block. Nothing here waits for the device or
 * leaves the lock. A request that gets no block has lost nothing. */
#ifndef SNUG_FILL_H
#define SNUG_FILL_H

#include "policy/request.h"

/* From memory that is free in `zone` of any lane, as it lies, with no call of the driver. */
snug_status fill_borrow(request *request, zone zone);

/* From the stale aliases at the chosen place, idle handles from elsewhere, and new ones. */
snug_status fill_build(request *request, effort effort);

/* Gives the common lane `bytes` of new pages, or less if the source refuses. */
snug_status fill_ahead(heap *heap, budget *budget, uint64_t bytes);

#endif
