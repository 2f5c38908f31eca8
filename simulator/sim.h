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

/* Which memory holds real bytes. The values are those of SIMGPU_BYTES. */
typedef enum { BYTES_NONE, BYTES_ALL, BYTES_COPIED } bytes_mode;

typedef struct {
    uint64_t device_bytes, context_bytes, page_cache_bytes, largest_reservation, lag, deadlock_ms;
    uint64_t lag_seed; /* 0: all streams lag alike */
    int device_count, driver_version, max_peers;
    _Atomic bytes_mode bytes; /* it changes while the process runs */
    simgpu_process_kind process_kind;
    bool virtual_memory, peer_access, host_backing, host_backing_lies, rdma_lies, integrated;
    bool real_values;
} sim_config;

extern sim_config config;

/* Exports a function under a name that some versions of cuda.h lack or turn into another. */
#define EXPORTED_AS(name) __asm__(#name) __attribute__((visibility("default")))

/* ---- calls.c ---- */

void configure_once(void);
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

static inline bool is_device(int device) { return device >= 0 && device < config.device_count; }
#define DEMAND_DEVICE(device) CHECK(is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE)

/* Lets two devices reach each other's memory, if each has a connection to spare. */
CUresult devices_connect(int one, int other);

/* ---- contexts.c ---- */

struct CUctx_st {
    int device;
    uint64_t id;     /* 0 before it is created and once it is destroyed */
    CUcontext owner; /* the primary context for a green one; otherwise itself */
    uint64_t peers;  /* bit d: may reach the cuMemAlloc memory of device d */
    CUstream legacy;
    struct view *allocations; /* from cuMemAlloc */
    CUcontext next_destroyed;
};

CUcontext primary_context(int device);
CUresult current_context(CUcontext *context);
CUresult context_check(CUcontext context);
CUresult context_create_green(int device, CUcontext *created);
CUresult context_destroy(CUcontext context);

/* A wait for a primary context covers its green contexts, but not the other way round. */
static inline bool context_covers(CUcontext context, CUcontext other) {
    return other == context || other->owner == context;
}

/* ---- memory.c ---- */

extern simgpu_ledger ledgers[SIMGPU_HOST + 1];

typedef struct physical {
    int device;
    uint64_t size, references; /* its mappings, and one for each release to come */
    uint64_t retains;          /* by cuMemRetainAllocationHandle, and not yet released */
    unsigned char *bytes;      /* NULL without real bytes */
    struct touch *touches;     /* unfinished work on it */
    bool exportable, imported, rdma_capable;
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
    bool plain;                   /* not made by cuMemMap */
    CUcontext context;            /* if it is from cuMemAlloc */
    struct view *next, *previous; /* among the context's allocations */
} view;

view *view_at(uint64_t address);
physical *physical_of(CUmemGenericAllocationHandle handle); /* NULL if released */
CUmemGenericAllocationHandle handle_for(physical *physical);
CUresult charge(int device, uint64_t bytes);
void refund(int device, uint64_t bytes);
view *plain_map(physical *physical, int device);
CUresult plain_create(int device, uint64_t size, view **created);
void plain_destroy(view *view);

/* ---- bytes.c ---- */

void bytes_destroy(physical *physical);

/* Prepares a range for data from the host, and tells whether it will keep any of them. */
bool bytes_expect(uint64_t address, uint64_t size);
void bytes_note_kernel(void);

/* The host's view of a device address, or NULL. Cuts `*size` to what is contiguous there. */
unsigned char *bytes_at(uint64_t address, uint64_t *size);

/* ---- streams.c ---- */

typedef enum {
    WORK_NONE,
    WORK_SET,
    WORK_COPY,
    WORK_FILL,
    WORK_VERIFY,
    WORK_HOST,
    WORK_DECLARED
} work_kind;

/* Device addresses are 0 where unused. */
typedef struct {
    work_kind kind;
    uint64_t target, source, size;
    uint64_t value, stride,
        result; /* set: the byte; fill and verify: as in bench/probe/kernels.cu */
    void *host_target;
    void *staged; /* `size` bytes that the work owns: a copy's data, or the declared ranges */
    CUhostFn function;
    int (*replay)(void);
    uint64_t arithmetic_ns;
    bool any_device; /* a peer copy needs no access */
} work;

typedef struct operation {
    struct operation *next;
    uint64_t number;
    uint64_t due;     /* the submission before which it runs; 0 once the host waits for it */
    uint64_t ends_at; /* on the modelled clock */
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
    CUcontext context; /* NULL once that is destroyed */
    int device;
    const void *thread; /* whose default stream it is, if any thread's */
    bool in_use, blocking, legacy;
    uint64_t id, last, done;
    uint64_t busy_until; /* on the modelled clock */
    operation *first, *tail;
    order of[MAX_STREAMS];
    struct CUgraph_st *capture;
} queue;

extern queue *queues[MAX_STREAMS];
extern int queue_count;

CUstream stream_create(CUcontext context, bool blocking);
void streams_end_with(CUcontext context);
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

/* ---- clock.c ---- */

extern bool clock_runs;
uint64_t clock_now(void);
void clock_wait_until(uint64_t time);

/* When the queue will have come this far; 0 if it has already. */
uint64_t clock_end_of(const queue *queue, uint64_t number);

/* Charges the host for the launch, and gives the work's own duration. */
uint64_t clock_submit(const work *work);

/* ---- idle_device.c ---- */

void idle_device_start(void);

/* ---- transfers.c ---- */

bool is_pinned(uint64_t address, uint64_t size);

/* ---- hazards.c ---- */

CUresult hazards_check_access(const queue *queue, const work *work);
void hazards_begin(const queue *queue, operation *operation);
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
