/* Tells the passes of a loop over layers from steps. Both keep memory pass after pass.
 *
 * A pass is surely a step if it has run backward, or the same whole model as the pass before.
 * Otherwise it is in doubt if autograd has recorded it, as in a forward pass, or if it lies between
 * two backward passes, as an update of the weights does. Each layer has weights of its own, which
 * were there before the loop. So such passes are layers until they outnumber the blocks that were
 * live when the loop began, and steps from then on. */
#ifndef SNUG_LAYERS_H
#define SNUG_LAYERS_H

#include "insight/sites.h"

/* These only count up, and may wrap around. */
typedef struct {
    uint32_t recorded, backward_passes, model_reruns;
} layers_clocks;

/* Starts zeroed. */
typedef struct {
    layers_clocks now;
    uint32_t rerun_model; /* the latest */
    uint64_t last_place;
    bool in_backward, place_is_repeated;
    bool step_was_recorded, step_was_in_doubt; /* these are of the latest pass that was no layer */
    uint32_t depth; /* the most recorded layers of one loop since that pass */
} layers;

/* What is known of one place, or of the model call that begins there. */
typedef struct {
    layers_clocks visited;
    uint32_t rerun_model;
    uint32_t in_doubt, most_layers; /* in fractions of a pass */
    uint32_t part, changes_of_part; /* since the model call began */
    bool was_recorded;              /* its latest pass */
    bool has_company;               /* other places have come between its visits */
    bool trains;                    /* it comes back after backward passes */
} layers_place;

/* Whether autograd has recorded anything since the place's last visit. */
static inline bool layers_is_recorded(const layers *layers, const layers_place *place) {
    return layers->now.recorded != place->visited.recorded;
}

/* Every block with a site comes here first. */
void layers_note(layers *layers, const snug_origin *origin);

layers_place layers_first_visit(const layers *layers, const snug_origin *origin,
                                uint64_t live_blocks);

/* A further block of the model call that begins at `place`. */
void layers_note_part(layers_place *place, const snug_origin *origin);

/* The program has come back to `place`. Gives how many passes now turn out to be no layers. */
uint64_t layers_return(layers *layers, layers_place *place, const snug_origin *origin,
                       uint64_t live_blocks);

#endif
