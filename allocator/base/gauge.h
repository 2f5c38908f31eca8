/* Counters with a peak and totals. */
#ifndef SNUG_GAUGE_H
#define SNUG_GAUGE_H

#include "base/common.h"
#include "snug_framework.h"

/* The warm path leaves `removed` alone: it follows from the rest. */
typedef struct {
    uint64_t current, peak, added, current_at_reset;
} gauge;

WARM void gauge_add(gauge *gauge, uint64_t amount) {
    gauge->current += amount;
    gauge->added += amount;
    gauge->peak = max_of(gauge->peak, gauge->current);
}

static inline void gauge_reset(gauge *gauge, bool peak) {
    if (peak) {
        gauge->peak = gauge->current;
    } else {
        gauge->added = 0;
        gauge->current_at_reset = gauge->current;
    }
}

static inline snug_gauge gauge_read(const gauge *gauge) {
    return (snug_gauge){gauge->current, gauge->peak, gauge->added,
                        gauge->added + gauge->current_at_reset - gauge->current};
}

#endif
