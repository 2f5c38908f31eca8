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

/* The highest peak and count of steps of any GPU in a trace, which may still be written. */
SNUG_API void snug_trace_progress(const char *path, uint64_t *peak, uint64_t *steps);

/* Completes the trace, and ends the process at once with status 0. */
SNUG_API void snug_trace_stop_job(void);

/* Does so once any GPU has seen that many steps. 0 is never. */
SNUG_API void snug_trace_stop_after(uint64_t steps);

#ifdef __cplusplus
}
#endif

#endif
