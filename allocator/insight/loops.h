/* Finds a program's steps from the places at which it allocates, so that no loop needs a hook.
 *
 * One place is the *anchor*, and a step begins whenever the program comes back to it, having freed
 * something or built a graph on the way. Of two places that recur, the one that was seen first lies
 * in the outer loop, and is preferred. When the anchor falls silent, as during validation, another
 * takes over.
 *
 * A loop over layers comes back to its places too, and layers.h tells its passes from steps. Within
 * one call of a model only its first place counts. */
#ifndef SNUG_LOOPS_H
#define SNUG_LOOPS_H

#include "insight/layers.h"

enum { LOOP_PLACES = 1 << 12 };

typedef struct {
    uint64_t key, place;
    uint64_t rank;    /* by first sight; the places of small blocks come after all others */
    uint64_t frees;   /* that there had been at its last visit */
    uint64_t counted; /* the `beat` from which `returns` are counted */
    uint32_t returns, most_returns;
    layers_place layers;
} loop_place;

/* Starts zeroed. A place may lose its slot to another, and is then new again. */
typedef struct {
    uint64_t sightings, anchor_rank;
    uint64_t beat; /* how often an anchor has been reached */
    layers layers;
    loop_place places[LOOP_PLACES];
} loops;

/* The blocks of a GPU, on the device and on the host. */
typedef struct {
    uint64_t freed, live;
} block_counts;

/* Notes a block. Gives how many steps have just ended: 0, 1 or, for a small block, as many as a
 * sample stands for. */
uint64_t loops_note(loops *loops, const snug_origin *origin, uint64_t size, block_counts blocks);

#endif
