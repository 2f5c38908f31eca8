/* Plays a trace once, in a child process, so that each play has a fresh heap and device. */
#ifndef REPLAY_PLAYER_H
#define REPLAY_PLAYER_H

#include "events.h"
#include "simgpu.h"
#include "snug.h"

typedef struct {
    const char *library;   /* libsnug.so, or a peer with the same calls */
    const char *simulator; /* its libcuda.so.1, or NULL for the driver that the system finds */
    uint64_t capacity;     /* 0: the whole device */
    bool timed;            /* repeat with no work on the device, and time the calls */
    bool pooled;           /* all blocks come from one private pool */
    bool empties;          /* trim at the end of each step */
    bool searching;        /* one of many plays, of which only the outcome matters */
} play_settings;

typedef struct {
    snug_status status;
    uint32_t failed_line;
    bool simulated;
    char device[128], message[2048];
    uint64_t device_bytes, peak_held;
    simgpu_ledger ledger;   /* simulated only */
    uint64_t last_map_step; /* simulated only: the last step that mapped or unmapped, from 1 */
    uint64_t kept_bytes;    /* `empties`: the mean of what was still held after each trim */
    uint64_t elapsed_ns;    /* of one pass over the trace */
} play_result;

play_result play(const trace *trace, const play_settings *settings);

#endif
