/* What the two routes into PyTorch share with each other and with snugalloc. */
#ifndef SNUG_TORCH_PREPARE_H
#define SNUG_TORCH_PREPARE_H

#include "snug_framework.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `stranded`, if not NULL, learns whether a device that is in use has no peer access to this one.
 */
SNUG_API snug_status snug_torch_prepare(int device, bool *stranded);

/* Whether snug_torch_malloc is PyTorch's current pluggable allocator. */
SNUG_API bool snug_torch_is_plugged_in(void);

/* Of the allocator class, not of libsnug.so. Gives NULL, or why snug cannot take over. */
SNUG_API const char *snug_torch_install(void);

#ifdef __cplusplus
}
#endif

#endif
