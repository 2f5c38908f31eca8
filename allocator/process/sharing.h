/* How handles travel between processes: as descriptors over an abstract Unix socket, which needs no
 * ptrace rights and leaves no file behind. Both ends check that the other is the same user.
 *
 * The importer sends the ticket. The exporter answers with one piece for each handle under the
 * block. */
#ifndef SNUG_SHARING_H
#define SNUG_SHARING_H

#include "process/devices.h"

#include <sys/socket.h>
#include <sys/un.h>

/* Carries a descriptor. `start` is the handle's address, relative to the first piece's. */
typedef struct {
    uint64_t start, size, block_offset, total;
} piece;

/* Lets `peer` reach the blocks that the device has imported, where the hardware allows it. */
void sharing_add_peer(const device *device, CUdevice peer);

socklen_t sharing_address(uint64_t server, struct sockaddr_un *address);

/* Sets time limits, and tells whether the other end is this user. */
bool sharing_vet(int connection);

bool sharing_send(int connection, const piece *piece, int descriptor);

/* Gives the descriptor, or -1. */
int sharing_receive(int connection, piece *piece);

#endif
