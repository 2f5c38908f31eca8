/* Lets other devices reach a device's blocks: its own, its overflow, and those it has imported. */
#ifndef SNUG_PEERS_H
#define SNUG_PEERS_H

#include "base/messages.h"

/* No lock is held. Starts both devices. */
snug_status peers_grant(int ordinal, int peer_ordinal);

#endif
