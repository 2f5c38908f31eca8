/* How each line's live bytes change from the end of one step to the end of the next, and which of
 * them pile up. It is arithmetic alone, and `snug report` runs it over a trace. */
#ifndef SNUG_GROWTH_H
#define SNUG_GROWTH_H

#include "insight/sites.h"

typedef struct {
    uint64_t live;
    /* These are of step ends. `base` is the first that found anything, and a rise is a new `high`.
     */
    uint64_t base, high, settled, largest_rise, largest_fall;
    uint64_t first_step; /* counted from 1 */
    uint64_t rises, last_rise_step, longest_gap;
    uint16_t next_changed;
    bool changed;
    uint8_t role;
} line_growth;

/* Starts zeroed. A step's swing is how far its peak lies above its start. */
typedef struct {
    uint64_t steps, ends; /* one end can stand for several steps */
    uint64_t live, step_start, step_peak, last_peak, early_swing;
    uint64_t forgiven_until;
    /* The latest steps that ran no model may be a loop that makes weights or loads data. */
    struct {
        uint64_t since_step; /* it began during this one */
        uint64_t ends, first_live, largest_swing;
    } loading;
    bool step_runs_model, has_run_model;
    unsigned line_count;
    uint16_t first_changed; /* a line's number plus 1, as is `next_changed` */
    line_growth lines[MOST_LINES];
} growth;

void growth_add(growth *growth, unsigned line, snug_role role, uint64_t bytes);
void growth_remove(growth *growth, unsigned line, uint64_t bytes);
void growth_end_steps(growth *growth, uint64_t count);

/* What a program lets go of after a failure says nothing of its habits. */
void growth_note_failure(growth *growth);

/* What the line has gained between the first and the latest step's end. */
uint64_t growth_of(const line_growth *line);

/* The bytes that the line has piled up and still adds to, or 0. With `at_failure`, a second copy of
 * a model that is being built counts already. */
uint64_t growth_pile(const growth *growth, unsigned line, bool at_failure);

/* The piles of all lines. */
uint64_t growth_piled(const growth *growth, bool at_failure);

/* Whether that much has made the step reach `needed` bytes, rather than a step that is larger than
 * the early ones. */
bool growth_explains(const growth *growth, uint64_t piled, uint64_t needed);

#endif
