#include "policy/steps.h"

/* The first saves are often weights, whose size says nothing of the batch's. So a prediction waits
 * until the step before had saved this share of its bytes. */
enum { TELLING_SHARE = 24 };

static step *current(steps *steps) { return &steps->both[steps->count % 2]; }
static const step *previous(const steps *steps) { return &steps->both[(steps->count + 1) % 2]; }

/* The entry of the `count`th save or node, counted from 1. */
static size_t entry(uint64_t count) { return min_of(count, STEP_ENTRIES) - 1; }

static uint64_t saved_after(const step *step, uint64_t saves) {
    saves = min_of(saves, step->saves);
    return saves ? step->saved[entry(saves)] : 0;
}

void steps_note_demand(steps *steps, uint64_t demand) {
    steps->highest = max_of(steps->highest, demand);
}

void steps_begin_next(steps *steps) {
    step *over = current(steps);
    for (size_t i = over->nodes ? entry(over->nodes) : 0; i; i--)
        over->ahead[i - 1] = max_of(over->ahead[i - 1], over->ahead[i]);
    steps->count++;
    steps->highest = 0;
    step *next = current(steps);
    next->saves = next->nodes = next->peak = 0;
}

void steps_note_save(steps *steps, uint64_t bytes, uint64_t demand) {
    step *step = current(steps);
    uint64_t saved = saved_after(step, step->saves) + bytes;
    step->base = min_of(step->saves ? step->base : UINT64_MAX, minus_or_zero(demand, saved));
    step->saved[entry(++step->saves)] = saved;
    steps_note_demand(steps, demand);
}

void steps_note_node(steps *steps, uint64_t demand) {
    step *step = current(steps);
    steps_note_demand(steps, demand);
    if (step->nodes) step->ahead[entry(step->nodes)] = steps->highest;
    step->peak = max_of(step->peak, steps->highest);
    step->nodes++;
    steps->highest = step->before[entry(step->nodes)] = step->ahead[entry(step->nodes)] = demand;
}

/* A quantity of the step before, in the size of this one. */
static uint64_t scaled(const steps *steps, uint64_t bytes) {
    const step *now = steps_current(steps);
    uint64_t then = saved_after(previous(steps), now->saves);
    return then ? (uint64_t)((double)bytes * (double)saved_after(now, now->saves) / (double)then)
                : 0;
}

uint64_t steps_expected_peak(const steps *steps) {
    const step *now = steps_current(steps), *then = previous(steps);
    uint64_t telling = saved_after(then, then->saves) / TELLING_SHARE;
    if (saved_after(then, now->saves) <= telling) return 0;
    return now->base + scaled(steps, minus_or_zero(then->peak, then->base));
}

uint64_t steps_expected_rise(const steps *steps, uint64_t guess) {
    const step *now = steps_current(steps), *then = previous(steps);
    if (!now->nodes || now->nodes > then->nodes) return guess;
    return scaled(steps, then->ahead[entry(now->nodes)] - then->before[entry(now->nodes)]);
}
