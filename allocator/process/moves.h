/* Which saved blocks go to the host and come back, and when. snug_moves.h has the calls.
 *
 * The block that was saved first is needed last, so it leaves first and returns last. Copies start
 * as early as the step's prediction allows, but a block gives up its place only when an allocation
 * needs it. A prediction that is too high thus costs a needless copy, and one too low a wait. */
#ifndef SNUG_PROCESS_MOVES_H
#define SNUG_PROCESS_MOVES_H

#include "policy/request.h"
#include "process/devices.h"

/* These two are for a request of an overflowing device, whose lock is held. */

/* Asks the framework for room if the request would crowd the device, or `has_failed`. Gives whether
 * any memory was freed. */
bool moves_make_room_unlocking(device *device, const request *request, bool has_failed);

/* Whether blocks are being moved, which serves better than placing any on the host ahead of need.
 */
bool moves_are_helping(const device *device);

typedef struct {
    uint64_t bytes_out, steps;
    double seconds_waited; /* by the program's streams; negative if that is unknown */
} moves_figures;

/* Takes no lock, so that it can be called at exit. */
moves_figures moves_read_figures(int ordinal);

#endif
