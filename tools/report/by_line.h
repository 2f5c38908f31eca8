/* The figures of a trace that go by the program's lines. */
#ifndef SNUG_BY_LINE_H
#define SNUG_BY_LINE_H

#include "events.h"

/* Prints the sites at the peak, which the first `peak_at` events reach; the largest lines' bytes at
 * the fullest moment of each `stride` events; and what piles up. */
void print_by_line(const trace *trace, size_t peak_at, size_t stride);

#endif
