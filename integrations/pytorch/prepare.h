/* What the two routes into PyTorch share with each other and with snugalloc. */
#ifndef SNUG_TORCH_PREPARE_H
#define SNUG_TORCH_PREPARE_H

#include "snug_framework.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Readies the device for its first block. Peer access that a library enables through the runtime
 * does not cover mapped memory, and snug does not hear of it. So with `connect`, the device is
 * connected now to all others that have been prepared. */
SNUG_API snug_status snug_torch_prepare(int device, bool connect);

/* After SNUG_ERROR_INTERRUPTED, throws what PyTorch turns into the exception of Python's handler.
 */
SNUG_API void snug_torch_throw_interrupt(void);

/* Whether snug_torch_malloc is PyTorch's current pluggable allocator. */
SNUG_API bool snug_torch_is_plugged_in(void);

/* Of the allocator class, not of libsnug.so. Gives NULL, or why snug cannot take over. */
SNUG_API const char *snug_torch_install(void);

/* Of the class too: tells PyTorch's observers of a block that it has not allocated, but will free.
 */
SNUG_API void snug_torch_adopt(void *ptr);

/* Of the mover's library, which then takes the place of any other mover. */
SNUG_API void snug_torch_start_moving(void (*adopt)(void *ptr));

#ifdef __cplusplus
}
#endif

#endif
