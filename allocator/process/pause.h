/* Takes one device's live memory off the card, and brings it back at the same addresses. The caller
 * has promised that nothing uses the GPU meanwhile, so these wait for the device with its lock
 * held. */
#ifndef SNUG_PAUSE_H
#define SNUG_PAUSE_H

#include "process/devices.h"

/* Waits for the device, and releases all memory on which no block lies. */
snug_status pause_quiesce_unlocking(device *device);

/* Copies the live bytes to the host. From then on the device counts as paused. */
snug_status pause_save(device *device);

/* Returns the memory whose bytes were saved. */
snug_status pause_return_memory(device *device);

/* After a failure the device is still paused, and has given back what it had got. */
snug_status pause_end_unlocking(device *device);

#endif
