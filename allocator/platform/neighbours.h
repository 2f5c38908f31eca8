/* What other processes hold on a device, from NVML where that is installed. */
#ifndef SNUG_NEIGHBOURS_H
#define SNUG_NEIGHBOURS_H

#include "platform/driver.h"

typedef struct {
    bool known;
    unsigned count, largest_pid;
    uint64_t bytes;
    char largest_command[80]; /* empty if it cannot be read, as from inside a container */
} neighbours;

neighbours neighbours_of(CUdevice device, uint64_t own_bytes);

#endif
