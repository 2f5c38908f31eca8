/* Predicts a training step's need for memory from the step before.
 *
 * The *demand* is what would be live on the device if nothing had moved. A step begins at the first
 * save after a backward pass. Its size is known by how much it has saved so far, compared with the
 * step before at the same save, so a prediction follows a change of shape within that very step. */
#ifndef SNUG_STEPS_H
#define SNUG_STEPS_H

#include "base/common.h"

/* Saves and nodes beyond this many share the last entry. */
enum { STEP_ENTRIES = 1 << 14 };

typedef struct {
    uint64_t saves, nodes;
    uint64_t base; /* the demand apart from what has been saved */
    uint64_t peak; /* up to the last node, since nothing can move for the optimiser */
    uint64_t saved[STEP_ENTRIES];  /* bytes, in all, after each save */
    uint64_t before[STEP_ENTRIES]; /* the demand before each node of the backward pass */
    uint64_t
        ahead[STEP_ENTRIES]; /* its peak within each node; once the step is over, from there on */
} step;

/* All zeros is a valid start. */
typedef struct {
    step both[2];
    uint64_t count;   /* of the steps that are over */
    uint64_t highest; /* the demand since the last node began */
} steps;

static inline const step *steps_current(const steps *steps) {
    return &steps->both[steps->count % 2];
}

void steps_note_demand(steps *steps, uint64_t demand);

/* Call when a save follows a backward pass, before noting it. */
void steps_begin_next(steps *steps);

/* `bytes` is 0 if the block had been saved before. */
void steps_note_save(steps *steps, uint64_t bytes, uint64_t demand);
void steps_note_node(steps *steps, uint64_t demand);

/* The peak that this step will reach, or 0 if it is too early to tell. */
uint64_t steps_expected_peak(const steps *steps);

/* By how much the demand will yet rise in this backward pass. Gives `guess` without a precedent. */
uint64_t steps_expected_rise(const steps *steps, uint64_t guess);

#endif
