#include "insight/loops.h"

#define SMALL_RANK ((uint64_t)1 << 62)

/* A place takes over from a silent anchor once it has come back this often, plus twice as often as
 * it ever has between two visits of an anchor, but at most MOST_PATIENCE times. A sampled anchor
 * is often silent by chance. */
enum { LEAST_PATIENCE = 3, SAMPLED_PATIENCE = 100, MOST_PATIENCE = 200 };

/* The entry of a place that has been seen before, or NULL. */
static loop_place *recognise(loops *loops, const snug_origin *origin, bool small,
                             block_counts blocks) {
    uint64_t key = origin->model_call ?: origin->place;
    loop_place *entry = &loops->places[scramble(key) >> (64 - __builtin_ctz(LOOP_PLACES))];
    if (entry->key == key && (small || entry->rank < SMALL_RANK)) {
        if (entry->place == origin->place) return entry;
        layers_note_part(&entry->layers, origin);
        return NULL;
    }
    *entry = (loop_place){.key = key,
                          .place = origin->place,
                          .rank = ++loops->sightings + (small ? SMALL_RANK : 0),
                          .frees = blocks.freed,
                          .counted = loops->beat,
                          .layers = layers_first_visit(&loops->layers, origin, blocks.live)};
    return NULL;
}

static bool takes_over(const loops *loops, loop_place *entry) {
    if (!loops->anchor_rank || entry->rank < loops->anchor_rank) return true;
    if (entry->counted != loops->beat) {
        entry->most_returns = (uint32_t)max_of(entry->most_returns, entry->returns);
        entry->counted = loops->beat;
        entry->returns = 0;
    }
    uint64_t least = loops->anchor_rank < SMALL_RANK ? LEAST_PATIENCE : SAMPLED_PATIENCE;
    return ++entry->returns > min_of(least + 2ULL * entry->most_returns, MOST_PATIENCE);
}

uint64_t loops_note(loops *loops, const snug_origin *origin, uint64_t size, block_counts blocks) {
    layers_note(&loops->layers, origin);
    loop_place *entry =
        origin->place ? recognise(loops, origin, size < SAMPLE_BYTES, blocks) : NULL;
    if (!entry) return 0;
    if (entry->frees == blocks.freed && !layers_is_recorded(&loops->layers, &entry->layers))
        return 0;
    entry->frees = blocks.freed;
    uint64_t passes = layers_return(&loops->layers, &entry->layers, origin, blocks.live);
    if (!passes) return 0;
    if (entry->rank != loops->anchor_rank) {
        if (!takes_over(loops, entry)) return 0;
        /* Its returns while the anchor was silent were steps too. */
        if (entry->counted == loops->beat) passes = max_of(entry->returns, passes);
        entry->returns = 0;
        loops->anchor_rank = entry->rank;
    }
    loops->beat++;
    return passes * ((sample_weight(size) + size / 2) / size);
}
