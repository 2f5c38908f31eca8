/* Puts a failed request into words: the figures, one verdict and the next step. */
#ifndef SNUG_OUT_OF_MEMORY_H
#define SNUG_OUT_OF_MEMORY_H

#include "insight/census.h"
#include "insight/timeline.h"
#include "policy/request.h"

/* All that the report needs of the heap. */
typedef struct {
    int ordinal;
    CUdevice device;
    uint64_t requested, device_bytes, device_free, granule;
    uint64_t held, live, pending, limit, overflow;
    const char *limit_source; /* NULL without a limit */
    bool timed_out;
    census census; /* its births are ages here, in seconds */
} shortage;

/* Needs the heap's lock. */
shortage out_of_memory_survey(const request *request, const timeline *timeline, uint64_t overflow);

/* Sets the last error and gives SNUG_ERROR_OUT_OF_MEMORY. No lock may be held: this loads NVML, and
 * the loader's lock may belong to a library's constructor that is waiting to allocate. */
snug_status out_of_memory_explain(const shortage *shortage);

#endif
