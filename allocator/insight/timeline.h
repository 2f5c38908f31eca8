/* When the heap had allocated how much. A block notes only the latter, so the warm path needs no
 * clock to give it an age. */
#ifndef SNUG_TIMELINE_H
#define SNUG_TIMELINE_H

#include "base/common.h"

enum { TIMELINE_POINTS = 512 };

/* Points are at least `spacing_ns` apart, but for the last. The spacing doubles when it is full. */
typedef struct {
    struct {
        uint64_t allocated, time_ns;
    } points[TIMELINE_POINTS];
    size_t count;
    uint64_t spacing_ns;
} timeline;

void timeline_note(timeline *timeline, uint64_t allocated);

/* About how long ago that much had been allocated. */
uint64_t timeline_seconds_since(const timeline *timeline, uint64_t allocated);

#endif
