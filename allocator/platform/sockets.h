/* Passes descriptors between processes of one user, over an abstract Unix socket. That needs no
 * ptrace rights and leaves no file behind. */
#ifndef SNUG_SOCKETS_H
#define SNUG_SOCKETS_H

#include "base/common.h"

#include <sys/socket.h>
#include <sys/un.h>

socklen_t socket_address(uint64_t server, struct sockaddr_un *address);

/* Sets time limits, and tells whether the other end is this user. */
bool socket_vet(int connection);

bool socket_send(int connection, const void *bytes, size_t size, int descriptor);

/* Gives the descriptor that came with exactly `size` bytes, or -1. */
int socket_receive(int connection, void *bytes, size_t size);

#endif
