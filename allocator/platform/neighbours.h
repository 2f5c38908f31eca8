/* What other processes hold on a device, from NVML where that is installed. */
#ifndef SNUG_NEIGHBOURS_H
#define SNUG_NEIGHBOURS_H

#include "platform/driver.h"

typedef struct {
    bool known;
    unsigned count, largest_pid;
    uint64_t bytes;
} neighbours;

neighbours neighbours_of(CUdevice device, uint64_t own_bytes);

#endif
