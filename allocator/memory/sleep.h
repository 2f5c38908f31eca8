/* Handles that keep their place in the heap while their memory is with the driver. Only pausing and
 * resuming use this, when no work is running. Each step is skipped once done, so that a call which
 * failed halfway can be repeated or reversed. */
#ifndef SNUG_SLEEP_H
#define SNUG_SLEEP_H

#include "memory/backing.h"

/* Unmaps the mapping, which is active, and all aliases of its handle, and releases the memory. */
snug_status sleep_begin(backing *backing, mapping *active);

/* Puts new memory behind it. Gives SNUG_ERROR_OUT_OF_MEMORY if the driver has none. */
snug_status sleep_end(backing *backing, mapping *active);

/* Makes two handles of the one at `address`, if that one sleeps and does not start there. */
snug_status sleep_split(backing *backing, region *region, uint64_t address);

#endif
