/* What both routes into PyTorch do before their first block on a device. */
#ifndef SNUG_TORCH_PREPARE_H
#define SNUG_TORCH_PREPARE_H

#include "snug_framework.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `stranded`, if not NULL, learns whether a device that is in use has no peer access to this one.
 */
SNUG_API snug_status snug_torch_prepare(int device, bool *stranded);

#ifdef __cplusplus
}
#endif

#endif
