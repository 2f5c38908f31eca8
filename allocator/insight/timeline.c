#include "insight/timeline.h"

#include "base/libc.h"

#define FIRST_SPACING_NS 250000000ULL

void timeline_note(timeline *timeline, uint64_t allocated) {
    uint64_t now = libc.now_ns();
    size_t count = timeline->count;
    timeline->spacing_ns = max_of(timeline->spacing_ns, FIRST_SPACING_NS);
    if (count >= 2 && now - timeline->points[count - 2].time_ns < timeline->spacing_ns) count--;
    if (count == TIMELINE_POINTS) {
        for (count = 0; count < TIMELINE_POINTS / 2; count++)
            timeline->points[count] = timeline->points[2 * count];
        timeline->spacing_ns *= 2;
    }
    timeline->points[count].allocated = allocated;
    timeline->points[count].time_ns = now;
    timeline->count = count + 1;
}

uint64_t timeline_seconds_since(const timeline *timeline, uint64_t allocated) {
    size_t point = 0;
    while (point + 1 < timeline->count && timeline->points[point + 1].allocated <= allocated)
        point++;
    return (libc.now_ns() - timeline->points[point].time_ns) / 1000000000;
}
