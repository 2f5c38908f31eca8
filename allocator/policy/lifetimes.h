/* Once a device overflows, learns which blocks are short-lived, and keeps room on it for them.
 *
 * A block is known by how its size compares with the ones before it, which holds when shapes
 * change. The device's heap and its host heap share one of these, whose lock is inside theirs. */
#ifndef SNUG_LIFETIMES_H
#define SNUG_LIFETIMES_H

#include "address/span.h"
#include "base/lock.h"

enum { LIFETIME_KEYS = 1 << 14, UNTRACKED = 0 };

typedef struct {
    lock lock;
    uint64_t capacity, clock; /* the clock counts bytes allocated */
    uint32_t history;
    uint64_t previous_size, frees;
    uint64_t brief_live; /* bytes of the blocks that were expected to be short-lived */
    uint64_t reserve;    /* the most `brief_live` has been lately */
    uint64_t host_live;  /* of tracked blocks */
    /* The most that has not fitted the device, in this window of the clock and the one before. */
    uint64_t excess[2], window_end;
    bool was_brief[LIFETIME_KEYS];
} lifetimes;

typedef struct {
    uint16_t key;
    bool brief, prefers_host;
} forecast;

forecast lifetimes_forecast(lifetimes *lifetimes, uint64_t size, uint64_t capacity,
                            uint64_t device_live);
void lifetimes_begin(lifetimes *lifetimes, span *block, forecast forecast, bool on_host);
void lifetimes_end(lifetimes *lifetimes, const span *block, bool on_host);

#endif
