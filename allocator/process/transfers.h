/* Copies between a device's heap and its host heap, on one side stream for each direction.
 *
 * A copy starts behind all that the program's streams have been given, and when it lands they all
 * wait for it. In between both blocks carry a recorded use by the side stream, so that either may
 * be freed at any time. No lock is held on entry, and calls for one device come one at a time. */
#ifndef SNUG_TRANSFERS_H
#define SNUG_TRANSFERS_H

#include "process/devices.h"

/* Addresses are reused, but no two blocks of a heap have the same `born`. */
typedef struct {
    void *ptr;
    uint64_t born;
} block_name;

typedef enum { TO_HOST, TO_DEVICE, DIRECTIONS } direction;

typedef struct transfer {
    struct transfer *next;
    direction direction;
    block_name from, to;
    CUevent done, wanted; /* the copy's end, and the point at which the program waits for it */
} transfer;

/* All zeros, and the device, is a valid start. */
typedef struct {
    device *device;
    CUstream streams[DIRECTIONS];
    CUevent ready;
    transfer *first_landed, *last_landed; /* their waits are yet to be timed */
    transfer *spare;
    _Atomic uint64_t landed, timed, waited_us;
} transfers;

/* Starts to copy a block into a new one on the other side. `*started` stays NULL if that side has
 * no room, or the block has been freed or given to another stream. */
snug_status transfers_start(transfers *transfers, direction direction, block_name from,
                            transfer **started);

/* Ends a transfer, after which the caller owns the block `transfer->to`, which it has to read
 * first. Gives whether that block may take the other's place: all streams wait for the copy, and
 * the source is still live, with no recorded use. */
bool transfers_land(transfers *transfers, transfer *transfer);

/* A stream that is new to the heap has missed all landings so far, and makes up for that here. */
snug_status transfers_admit_stream(transfers *transfers, void *stream);

#endif
