/* Tells the trace, the ledger, the timeline, the lifetimes and the handles of a device's blocks. */
#ifndef SNUG_WATCHER_H
#define SNUG_WATCHER_H

#include "process/devices.h"

extern const heap_watcher device_watcher;

/* Ends every session, while the lock is still held. */
void watcher_note_held(device *device);

#endif
