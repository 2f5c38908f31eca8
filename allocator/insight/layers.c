#include "insight/layers.h"

/* A model's own code may loop over weights, and use a few shared parts in each pass, such as an
 * activation and a dropout. */
enum { CHANGES_IN_OWN_CODE = 4 };

/* One operator may make several blocks at one place, so a pass ends when the program has been
 * elsewhere. In a loop that has no other place, this many blocks are taken for a pass. */
enum { PASS = 4 };

void layers_note(layers *layers, const snug_origin *origin) {
    layers->now.recorded += origin->is_recorded;
    layers->now.backward_passes += origin->in_backward && !layers->in_backward;
    layers->in_backward = origin->in_backward;
    layers->place_is_repeated = layers->last_place == origin->place;
    layers->last_place = origin->place;
}

/* A loop that is new after the first backward pass has had no chance to come back after another. */
layers_place layers_first_visit(const layers *layers, const snug_origin *origin,
                                uint64_t live_blocks) {
    return (layers_place){.visited = layers->now,
                          .most_layers = (uint32_t)(PASS * live_blocks),
                          .part = origin->part,
                          .was_recorded = origin->is_recorded,
                          .trains = layers->now.backward_passes == 1};
}

void layers_note_part(layers_place *place, const snug_origin *origin) {
    place->changes_of_part += place->part != origin->part;
    place->part = origin->part;
}

uint64_t layers_return(layers *layers, layers_place *place, const snug_origin *origin,
                       uint64_t live_blocks) {
    if (place->changes_of_part >= (origin->part ? 1 : CHANGES_IN_OWN_CODE)) {
        layers->now.model_reruns++;
        layers->rerun_model = (uint32_t)origin->model_call;
    }
    layers_clocks before = place->visited, now = layers->now;
    bool ran_backward = now.backward_passes != before.backward_passes;
    bool ran_model =
        now.model_reruns != before.model_reruns && layers->rerun_model == place->rerun_model;
    bool is_recorded =
        layers_is_recorded(layers, place) || (layers->place_is_repeated && place->was_recorded);
    bool was_layer = place->in_doubt <= place->most_layers;
    uint32_t in_doubt = place->in_doubt + (layers->place_is_repeated ? !place->has_company : PASS);
    place->has_company |= !layers->place_is_repeated;
    place->was_recorded = is_recorded;
    place->visited = now;
    place->rerun_model = layers->rerun_model;
    place->part = origin->part;
    place->changes_of_part = 0;
    place->trains |= ran_backward;
    if (ran_backward || ran_model || !(is_recorded || place->trains)) {
        place->in_doubt = 0;
        place->most_layers = (uint32_t)(PASS * live_blocks);
    } else if ((place->in_doubt = in_doubt) <= place->most_layers) {
        if (is_recorded) layers->depth = (uint32_t)max_of(layers->depth, in_doubt / PASS);
        return 0;
    }
    layers->step_was_recorded = is_recorded;
    layers->step_was_in_doubt = is_recorded && place->in_doubt;
    layers->depth = 0;
    return was_layer ? max_of(place->in_doubt / PASS, 1) : 1;
}
