/* The places in the program at which blocks were asked for.
 *
 * A *line* is a stack of the user's frames with a role. A *site* is a line with a detail, such as
 * the module of a library that did the work. Both are numbered from 1 and never change or go, so
 * they are read without a lock. Number 0 stands for all that is unknown, or for which there was no
 * room left. */
#ifndef SNUG_SITES_H
#define SNUG_SITES_H

#include "base/common.h"
#include "snug_lines.h"

enum { MOST_SITES = 1 << 15, MOST_LINES = 1 << 12 };

/* Every block of this size has a site. Of smaller ones, one in about this many bytes has, and it
 * stands for this many. */
#define SAMPLE_BYTES MIB

static inline uint64_t sample_weight(uint64_t size) { return max_of(size, SAMPLE_BYTES); }

typedef struct {
    const char *stack, *detail;
    snug_role role;
    uint16_t line;
} site;

/* A site with an empty detail. */
const site *sites_line(unsigned line);
const site *sites_at(unsigned number);

/* One more than the highest number of a site. */
unsigned sites_count(void);

#endif
