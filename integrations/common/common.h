/* What libsnug.so offers to all integrations, beside the allocator. It is no public interface. */
#ifndef SNUG_INTEGRATIONS_COMMON_H
#define SNUG_INTEGRATIONS_COMMON_H

#include "snug_framework.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Says that the import hooks have seen the framework, and so will take it over or stop the program.
 * The guard asks for this. */
SNUG_API void snug_note_hooked(snug_account framework);
SNUG_API bool snug_is_hooked(snug_account framework);

/* Makes the device's primary context current if the thread has none. A framework's own allocator
 * does that by calling the runtime, and programs that call the driver rely on it. */
SNUG_API void snug_ensure_context(int device);

/* Whether the path of a loaded shared library matches `pattern`, as fnmatch reads it. */
SNUG_API bool snug_library_is_loaded(const char *pattern);

#ifdef __cplusplus
}
#endif

#endif
