/* The live blocks, by size and by age. */
#ifndef SNUG_CENSUS_H
#define SNUG_CENSUS_H

#include "heap/heap.h"

enum { CENSUS_GROUPS = 5 };

typedef struct {
    uint64_t size, count, oldest, newest; /* births, in bytes allocated */
} block_group;

typedef struct {
    block_group largest[CENSUS_GROUPS]; /* by total bytes; unused ones have no count */
    uint64_t accumulated; /* if not 0: bytes kept from all along the run, as by a leak */
} census;

census census_take(const heap *heap);

#endif
