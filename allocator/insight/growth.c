#include "insight/growth.h"

enum {
    LEAST_RISES = 3,
    EARLY_ENDS = 4,    /* the steps up to here show what a step needs by itself */
    FORGIVEN_ENDS = 3, /* after a failure */
    SURE_SHARE = 4,    /* of the need: a pile this large is a cause whatever else has happened */
    LEAST_SHARE = 64,  /* of the need: a smaller one is none */
    LOADING_SHARE = 8, /* of its swing: a pass that loads keeps at least this */
    NEW_PHASE_SWINGS = 4
};

static line_growth *change(growth *growth, unsigned number) {
    line_growth *line = &growth->lines[number];
    if (line->changed) return line;
    line->changed = true;
    line->next_changed = growth->first_changed;
    growth->first_changed = (uint16_t)(number + 1);
    growth->line_count = (unsigned)max_of(growth->line_count, number + 1);
    return line;
}

void growth_add(growth *growth, unsigned number, snug_role role, uint64_t bytes) {
    line_growth *line = change(growth, number);
    line->role = (uint8_t)role;
    line->first_step = line->first_step ?: growth->steps + 1;
    growth->step_runs_model |= role == SNUG_ROLE_ACTIVATIONS || role == SNUG_ROLE_GRADIENTS;
    line->live += bytes;
    growth->live += bytes;
    growth->step_peak = max_of(growth->step_peak, growth->live);
}

void growth_remove(growth *growth, unsigned number, uint64_t bytes) {
    change(growth, number)->live -= bytes;
    growth->live -= bytes;
}

static void settle(const growth *growth, line_growth *line) {
    bool starts_anew = growth->ends <= growth->forgiven_until && line->live < line->high / 2;
    if (!line->high || starts_anew) {
        *line = (line_growth){.live = line->live,
                              .base = line->live,
                              .high = line->live,
                              .first_step = line->first_step,
                              .last_rise_step = growth->steps,
                              .role = line->role};
    } else if (line->live > line->high) {
        /* The wait for the first rise says nothing of the pace, once there is a second. */
        uint64_t gap = growth->steps - line->last_rise_step;
        line->longest_gap = ++line->rises <= 2 ? gap : max_of(line->longest_gap, gap);
        line->largest_rise = max_of(line->largest_rise, line->live - line->high);
        line->last_rise_step = growth->steps;
        line->high = line->live;
    }
    line->largest_fall = max_of(line->largest_fall, line->high - line->live);
    line->settled = line->live;
    line->changed = false;
}

/* Whether the latest steps have only loaded something, and the program has now gone on to work. */
static bool loading_is_over(const growth *growth) {
    uint64_t swing = growth->loading.largest_swing, ends = growth->loading.ends;
    uint64_t kept = minus_or_zero(growth->step_start, growth->loading.first_live);
    return ends && kept / ends > swing / LOADING_SHARE &&
           (growth->step_runs_model ||
            growth->step_peak - growth->step_start > NEW_PHASE_SWINGS * swing);
}

/* An older line has loaded before, and so may be piling up after all. */
static bool is_loaded(const growth *growth, const line_growth *line) {
    return line->first_step >= growth->loading.since_step && loading_is_over(growth);
}

/* What was loaded becomes its lines' base. */
static void follow_loading(growth *growth) {
    bool is_over = loading_is_over(growth);
    for (unsigned number = 0; is_over && number < growth->line_count; number++)
        if (is_loaded(growth, &growth->lines[number])) change(growth, number)->high = 0;
    if (is_over && !growth->has_run_model)
        growth->ends = growth->early_swing = growth->forgiven_until = 0;
    if (is_over || growth->step_runs_model || !growth->ends) {
        growth->loading = (__typeof__(growth->loading)){.since_step = growth->steps + 1,
                                                        .first_live = growth->live};
    } else {
        growth->loading.ends++;
        growth->loading.largest_swing =
            max_of(growth->loading.largest_swing, growth->step_peak - growth->step_start);
    }
    growth->has_run_model |= growth->step_runs_model;
    growth->step_runs_model = false;
}

void growth_end_steps(growth *growth, uint64_t count) {
    follow_loading(growth);
    growth->steps += count;
    /* The first step begins with the program, so its swing includes the model. */
    if (++growth->ends > 1 && growth->ends <= EARLY_ENDS)
        growth->early_swing = max_of(growth->early_swing, growth->step_peak - growth->step_start);
    while (growth->first_changed) {
        line_growth *line = &growth->lines[growth->first_changed - 1];
        growth->first_changed = line->next_changed;
        settle(growth, line);
    }
    growth->last_peak = growth->step_peak;
    growth->step_start = growth->step_peak = growth->live;
}

void growth_note_failure(growth *growth) { growth->forgiven_until = growth->ends + FORGIVEN_ENDS; }

uint64_t growth_of(const line_growth *line) { return minus_or_zero(line->settled, line->base); }

static uint64_t steady_pile(const growth *growth, const line_growth *line) {
    uint64_t grown = minus_or_zero(min_of(line->settled, line->live), line->base);
    bool goes_on = growth->steps - line->last_rise_step <= 2 * line->longest_gap + 1;
    bool steady = line->rises >= LEAST_RISES && line->largest_rise <= grown / 3 * 2;
    return goes_on && steady && grown > 2 * line->largest_fall ? grown : 0;
}

/* A model is made once, so each further one from the same line is suspect, however few they are. */
static uint64_t further_models(const line_growth *line, bool at_failure) {
    if (line->role != SNUG_ROLE_PARAMETERS || !line->base || (!at_failure && line->rises < 2))
        return 0;
    uint64_t grown = minus_or_zero(at_failure ? line->live : line->settled, line->base);
    return grown >= line->base / 2 && grown > 2 * line->largest_fall ? grown : 0;
}

static bool keeps_models(const growth *growth, bool at_failure) {
    for (unsigned number = 0; number < growth->line_count; number++)
        if (further_models(&growth->lines[number], at_failure)) return true;
    return false;
}

uint64_t growth_pile(const growth *growth, unsigned number, bool at_failure) {
    const line_growth *line = &growth->lines[number];
    if (is_loaded(growth, line)) return 0;
    uint64_t pile = further_models(line, at_failure) ?: steady_pile(growth, line);
    bool follows_models = line->role == SNUG_ROLE_OPTIMISER || line->role == SNUG_ROLE_GRADIENTS;
    if (pile || !follows_models || !growth_of(line)) return pile;
    return keeps_models(growth, at_failure) ? growth_of(line) : 0;
}

uint64_t growth_piled(const growth *growth, bool at_failure) {
    uint64_t sum = 0;
    for (unsigned number = 0; number < growth->line_count; number++)
        sum += growth_pile(growth, number, at_failure);
    return sum;
}

bool growth_explains(const growth *growth, uint64_t piled, uint64_t needed) {
    uint64_t extra_swing = minus_or_zero(needed, growth->step_start + growth->early_swing);
    return piled > needed / SURE_SHARE || (piled > needed / LEAST_SHARE && piled >= extra_swing);
}
