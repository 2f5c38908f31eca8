/* The shared libraries of this process. Patterns are fnmatch's, and match the whole path. No call
 * may be made under a lock that a library's constructor could need. */
#ifndef SNUG_LOADED_H
#define SNUG_LOADED_H

#include <stdbool.h>

bool loaded_any(const char *pattern);

/* A handle for dlsym of the first matching library through which `symbol` is found, or NULL. */
void *loaded_with_symbol(const char *pattern, const char *symbol);

/* Rises whenever a library is loaded. Asking takes some nanoseconds. */
unsigned long long loaded_generation(void);

#endif
