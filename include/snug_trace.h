/* What the launcher needs of the trace's writer. Like snug_framework.h, it is no public interface.
 */
#ifndef SNUG_TRACE_LAUNCH_H
#define SNUG_TRACE_LAUNCH_H

#include "snug.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fails unless `path` is a trace or can be created. A trace stays as it is for now. This process's
 * environment then lets the first descendant that records replace it, if no job is writing it. */
SNUG_API snug_status snug_trace_may_replace(const char *path);

#ifdef __cplusplus
}
#endif

#endif
