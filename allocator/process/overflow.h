/* Past the device or its limit, blocks come from a second heap whose handles are host memory. That
 * heap is a device of its own in the registry, so freeing and fencing need nothing new. */
#ifndef SNUG_OVERFLOW_H
#define SNUG_OVERFLOW_H

#include "policy/miss.h"
#include "process/devices.h"

/* Serves a request from the device or else the host. `*ptr` stays NULL if neither has room. */
snug_status overflow_allocate_unlocking(device *device, request *request, void *stream, void **ptr);

#endif
