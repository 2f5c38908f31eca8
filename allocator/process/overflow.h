/* Past the device or its limit, blocks come from a second heap whose handles are host memory. That
 * heap is a device of its own in the registry, so freeing and fencing need nothing new. */
#ifndef SNUG_OVERFLOW_H
#define SNUG_OVERFLOW_H

#include "policy/miss.h"
#include "process/devices.h"

/* Serves a request from the device or else the host. `*ptr` stays NULL if neither has room. */
snug_status overflow_allocate_unlocking(device *device, request *request, void *stream, void **ptr);

/* Serves it from the chosen side alone, and moves nothing for it. */
snug_status overflow_place_unlocking(device *device, request *request, void *stream, bool on_host,
                                     void **ptr);

/* Brings `overflow.capacity` up to date, within a session. */
snug_status overflow_measure_capacity(device *device, snug_account account);

/* Keeps the host's memory, and allocations off the warm path, for a while longer. No lock is held.
 */
void overflow_note_pressure(device *device);

#endif
