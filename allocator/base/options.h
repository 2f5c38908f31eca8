/* The SNUG_ variables, declared once in options.c. */
#ifndef SNUG_OPTIONS_H
#define SNUG_OPTIONS_H

#include "base/amount.h"
#include "base/messages.h"

#include <limits.h>

enum { SWITCH_OFF, SWITCH_ON, SWITCH_AUTO };

typedef struct {
    amount of[MAX_DEVICES];
    uint64_t named; /* bit d: the text named device d */
    bool is_automatic;
} device_amounts;

typedef struct {
    device_amounts limit, preallocate, overflow;
    double idle_release; /* seconds; negative when off */
    char trace[PATH_MAX];
    int aliasing, virtual_memory; /* SWITCH_ values */
    int log;
} options;

/* `environment` is in the form of `environ`. Warns of unknown SNUG_ variables. */
snug_status options_read(options *options, char **environment);

/* Refuses amounts that were meant for a visible device but name an absent one. */
snug_status options_check_devices(const options *options, int device_count);

#endif
