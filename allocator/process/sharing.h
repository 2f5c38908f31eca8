/* How handles travel between processes: as descriptors over a socket, whose ends both check that
 * the other is the same user.
 *
 * The importer sends the ticket. The exporter answers with one piece for each handle under the
 * block. */
#ifndef SNUG_SHARING_H
#define SNUG_SHARING_H

#include "platform/sockets.h"
#include "process/devices.h"

/* Carries a descriptor. `start` is the handle's address, relative to the first piece's. */
typedef struct {
    uint64_t start, size, block_offset, total;
} piece;

/* Lets `peer` reach the blocks that the device has imported, where the hardware allows it. */
void sharing_add_peer(const device *device, CUdevice peer);

#endif
