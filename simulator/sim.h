/* The simulator's insides. One lock guards them all; it is left only while a call waits. */
#ifndef SIM_H
#define SIM_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "base/common.h"
#include "simgpu.h"

#define GRANULE (2 * MIB)
enum { MAX_STREAMS = 1024 };

typedef struct {
    uint64_t device_bytes, context_bytes, largest_reservation, lag, deadlock_ms;
    int device_count, driver_version;
    bool real_bytes, virtual_memory, peer_access, host_backing;
} sim_config;

struct CUctx_st {
    int device;
    bool active;
    uint64_t peers; /* bit d: may reach the cuMemAlloc memory of device d */
    CUstream legacy;
    simgpu_ledger ledger;
};

extern sim_config config;
extern struct CUctx_st contexts[SIMGPU_HOST + 1];

/* ---- calls.c ---- */

CUresult call_begin(bool may_fail);
void call_end(const CUresult *began);
void sim_lock(void);
void sim_unlock(void);

/* Opens an entry point: takes the lock until it returns, and may inject a failure. */
#define CALL_IF(may_fail)                                                                          \
    const CUresult began __attribute__((cleanup(call_end))) = call_begin(may_fail);                \
    if (began != CUDA_SUCCESS) return began
#define CALL CALL_IF(true)

#define CHECK(call)                                                                                \
    do {                                                                                           \
        CUresult checked = (call);                                                                 \
        if (checked != CUDA_SUCCESS) return checked;                                               \
    } while (0)

#define DEMAND(condition) CHECK((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

void violation(simgpu_violation kind, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void *sim_calloc(size_t size);

/* ---- card.c ---- */

void card_join(const char *path);
uint64_t card_others(int device);

/* Sets what this process holds, if the card has room for that. */
bool card_set(int device, uint64_t bytes);

/* ---- devices.c ---- */

CUresult current_context(CUcontext *context);
static inline bool is_device(int device) { return device >= 0 && device < config.device_count; }

/* ---- memory.c ---- */

typedef struct physical {
    int device;
    uint64_t size, references; /* its mappings, and one until it is released */
    unsigned char *bytes;      /* NULL without real bytes */
    struct touch *touches;     /* unfinished work on it */
    bool exportable, imported;
    int file; /* holds its bytes once it has been exported; else 0 */
    uint64_t claims;
    const struct view *claimed_through;
} physical;

typedef struct {
    uint64_t address, size;
} interval;
int interval_compare(const void *a, const void *b);

typedef struct view {
    interval at;
    physical *physical;
    uint64_t access; /* bit d: device d */
    uint64_t touches;
    bool plain; /* from cuMemAlloc */
} view;

view *view_at(uint64_t address);
physical *physical_of(CUmemGenericAllocationHandle handle); /* NULL if released */
CUmemGenericAllocationHandle handle_for(physical *physical);
CUresult charge(int device, uint64_t bytes);
CUresult plain_create(int device, uint64_t size, view **created);
void plain_destroy(view *view);

/* ---- streams.c ---- */

typedef enum { WORK_NONE, WORK_SET, WORK_COPY, WORK_FILL, WORK_VERIFY, WORK_HOST } work_kind;

/* Device addresses are 0 where unused. */
typedef struct {
    work_kind kind;
    uint64_t target, source, size;
    uint64_t value, stride,
        result; /* set: the byte; fill and verify: as in bench/probe/kernels.cu */
    void *host_target, *staged;
    CUhostFn function;
    bool any_device; /* a peer copy needs no access */
} work;

typedef struct operation {
    struct operation *next;
    uint64_t number;
    uint64_t due; /* the submission before which it runs; 0 once the host waits for it */
    work work;
    const struct queue *awaited;
    uint64_t awaited_number;
    const atomic_bool *gate;
    struct touch *touches;
} operation;

/* Operations are numbered across all queues. Of queue q, what comes next is ordered after operation
 * `after`, and cannot overlap with operation `separated` even as a dependent launch. */
typedef struct {
    uint64_t after, separated;
} order;

typedef struct queue {
    int index;
    CUcontext context;
    bool in_use, blocking, legacy;
    uint64_t id, last, done;
    operation *first, *tail;
    order of[MAX_STREAMS];
    struct CUgraph_st *capture;
} queue;

extern queue *queues[MAX_STREAMS];
extern int queue_count;

CUresult queue_of(CUstream stream, queue **found);
CUresult queue_submit(queue *queue, const work *work);
operation *queue_append(queue *queue);
CUresult queue_join_implicit(queue *queue);
void queue_await(queue *waiter, const queue *other, uint64_t number, const order *of);
CUresult queue_wait(const queue *queue, uint64_t number);
void queue_hurry(const queue *queue, uint64_t number);
CUresult context_wait(CUcontext context);

/* For queries. A caller that keeps asking is waiting, which lets the device catch up. */
typedef struct {
    uint64_t at_work, count;
} poll_count;
CUresult queue_poll(const queue *queue, uint64_t number, poll_count *polls);

/* ---- idle_device.c ---- */

void idle_device_start(void);

/* ---- transfers.c ---- */

bool is_pinned(uint64_t address, uint64_t size);

/* ---- hazards.c ---- */

CUresult hazards_check_range(const queue *queue, uint64_t address, uint64_t size, bool any_device);
void hazards_begin(const queue *queue, operation *operation, uint64_t address, uint64_t size,
                   bool writes);
void hazards_end(operation *operation);
void hazards_unmapping(view *view);

/* ---- work.c ---- */

void work_run(const work *work);

/* ---- capture.c ---- */

struct CUgraph_st {
    CUstreamCaptureMode mode;
    queue *origin; /* NULL once the capture has ended */
    const void *thread;
    bool ruined;
    uint64_t id;
    work *nodes;
    size_t node_count;
};

void capture_add(CUgraph graph, const work *work);
CUresult capture_ruin(CUgraph graph, CUresult result, const char *call);
CUresult capture_check_unsafe(const char *call);
CUresult capture_check_none(CUcontext context, const char *call);
CUgraph capture_on_blocking_stream(CUcontext context);

#endif
