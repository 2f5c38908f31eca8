#include "insight/loops.h"

#define SMALL_RANK ((uint64_t)1 << 62)

/* A place takes over from a silent anchor once it has come back this often, plus twice as often as
 * it ever has between two visits of an anchor, but at most MOST_PATIENCE times. A sampled anchor
 * is often silent by chance. */
enum { LEAST_PATIENCE = 3, SAMPLED_PATIENCE = 100, MOST_PATIENCE = 200 };

/* The entry of a place that has been seen before, or NULL. */
static loop_place *recognise(loops *loops, snug_origin origin, bool small, uint64_t frees) {
    uint64_t key = origin.model_call ?: origin.place;
    loop_place *entry = &loops->places[scramble(key) >> (64 - __builtin_ctz(LOOP_PLACES))];
    if (entry->key == key && (small || entry->rank < SMALL_RANK))
        return entry->place == origin.place ? entry : NULL;
    *entry = (loop_place){.key = key,
                          .place = origin.place,
                          .rank = ++loops->sightings + (small ? SMALL_RANK : 0),
                          .frees = frees,
                          .counted = loops->beat};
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

uint64_t loops_note(loops *loops, snug_origin origin, uint64_t size, uint64_t frees) {
    loop_place *entry = origin.place ? recognise(loops, origin, size < SAMPLE_BYTES, frees) : NULL;
    if (!entry || entry->frees == frees) return 0;
    entry->frees = frees;
    uint64_t passes = 1;
    if (entry->rank != loops->anchor_rank) {
        if (!takes_over(loops, entry)) return 0;
        /* Its returns while the anchor was silent were steps too. */
        passes = entry->counted == loops->beat ? max_of(entry->returns, 1) : 1;
        entry->returns = 0;
        loops->anchor_rank = entry->rank;
    }
    loops->beat++;
    return passes * ((sample_weight(size) + size / 2) / size);
}
