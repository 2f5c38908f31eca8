/* What the host and this process's cgroups can spare. */
#ifndef SNUG_HOST_MEMORY_H
#define SNUG_HOST_MEMORY_H

#include "base/common.h"

/* Prefixed to /proc and /sys; tests point it at a tree of their own. */
extern const char *host_memory_root;

/* The bytes that could be taken before the kernel's killer comes. `pinned` is what snug has taken
 * already, which a cgroup may not have counted. */
uint64_t host_memory_available(uint64_t pinned);

/* The same, less a margin for the program's own growth. */
static inline uint64_t host_memory_to_spare(uint64_t pinned) {
    return minus_or_zero(host_memory_available(pinned), GIB);
}

uint64_t host_memory_total(void);
uint64_t host_memory_resident(void);

#endif
