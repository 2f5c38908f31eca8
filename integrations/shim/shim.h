/* What the shim offers to snugalloc, beside the driver's calls. It is no public interface. */
#ifndef SNUG_SHIM_H
#define SNUG_SHIM_H

#include "snug_framework.h"

/* False if the real driver was loaded first, so that frameworks find that instead. */
SNUG_API bool snug_shim_is_in_front(void);

/* The real driver, for dlsym. libsnug.so calls it directly. */
SNUG_API void *snug_shim_driver(void);

/* These enclose a framework's creation of its devices, one framework at a time. The default pools
 * that it asks for in between are served by snug from then on. */
SNUG_API void snug_shim_begin(snug_account framework);
SNUG_API void snug_shim_end(void);

/* One of a framework's allocators. TensorFlow has one for each logical device. */
typedef struct {
    snug_account framework;
    snug_account account; /* SNUG_ACCOUNT_NONE if the device has too many logical ones */
    int device;
    uint64_t threshold; /* the pool's release threshold, which TensorFlow sets to its limit */
} snug_framework_allocator;

/* In the order of their creation. NULL past the last. */
SNUG_API const snug_framework_allocator *snug_shim_allocator(size_t index);

/* Adds to what is preallocated once a framework first uses the device, within the limits. */
SNUG_API void snug_shim_preallocate(int device, size_t bytes);

#endif
