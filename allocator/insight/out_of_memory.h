/* Puts a failed request into words: the figures, one verdict and the next step. */
#ifndef SNUG_OUT_OF_MEMORY_H
#define SNUG_OUT_OF_MEMORY_H

#include "heap/heap.h"

/* Sets the last error and gives SNUG_ERROR_OUT_OF_MEMORY. */
snug_status out_of_memory_explain(heap *heap, snug_account account, uint64_t requested,
                                  bool timed_out);

#endif
