/* The clock and the host's allocator, in a table so that tests can replace them. */
#ifndef SNUG_LIBC_H
#define SNUG_LIBC_H

#include "base/messages.h"

typedef struct {
    uint64_t (*now_ns)(void);
    void (*sleep_ns)(uint64_t duration);
    void *(*calloc)(size_t count, size_t size);
    void (*free)(void *memory);
} libc_table;

extern libc_table libc;

/* Assigns `count` zeroed objects to `pointer`, and gives a status. */
#define NEW(pointer, count)                                                                        \
    (((pointer) = libc.calloc(count, sizeof(__typeof__(*(pointer)))))                              \
         ? SNUG_OK                                                                                 \
         : FAIL(SNUG_ERROR_HOST_MEMORY, "the host is out of memory for snug's bookkeeping"))

#endif
