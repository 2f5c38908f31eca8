/* What integrations need beyond snug.h. It is exported so that they can be libraries of their own,
 * but it changes with them: it is no public interface. */
#ifndef SNUG_FRAMEWORK_H
#define SNUG_FRAMEWORK_H

#include "snug.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Options ---- */

typedef struct {
    const char *name, *help;
} snug_option;

/* NULL past the last. */
SNUG_API const snug_option *snug_option_at(size_t index);

/* Reads the environment as first use would, without loading the driver. */
SNUG_API snug_status snug_check_options(void);

/* Makes SNUG_LIMIT or SNUG_OVERFLOW count as they are now, also on devices that are in use. Calls
 * must not overlap. */
SNUG_API snug_status snug_reread_options(bool limit, bool overflow);

/* ---- Accounts: one framework's share of a device's heap ---- */

typedef enum {
    SNUG_ACCOUNT_NONE, /* snug_alloc: not counted, and without a limit of its own */
    SNUG_ACCOUNT_PYTORCH,
    SNUG_ACCOUNT_TENSORFLOW,
    SNUG_ACCOUNT_JAX,
    SNUG_ACCOUNT_CUPY,
    SNUG_ACCOUNT_FURTHER, /* from here on: TensorFlow's logical devices after its first */
    SNUG_ACCOUNTS = SNUG_ACCOUNT_FURTHER + 31
} snug_account;

typedef struct {
    uint64_t current, peak, added, removed;
} snug_gauge;

enum { SNUG_ALL_SIZES, SNUG_UP_TO_1_MIB, SNUG_ABOVE_1_MIB, SNUG_SIZE_GROUPS };

typedef struct {
    snug_gauge blocks, bytes, requested;
} snug_gauges;

typedef struct {
    snug_gauges live[SNUG_SIZE_GROUPS];
    uint64_t limit, failures;
    /* Of the whole heap. */
    snug_gauge held, handles;
    uint64_t pending, pending_blocks, waits;
} snug_account_figures;

SNUG_API snug_status snug_account_alloc(snug_account account, void **ptr, size_t size, int device,
                                        void *stream);

/* Its warm path alone: gives NULL unless the stream is lasting and has memory at hand. */
SNUG_API void *snug_account_alloc_cached(snug_account account, size_t size, int device,
                                         void *stream);

/* As snug_free, but also while the block's streams are being captured. Its memory then comes back
 * when such a stream is next allocated on or recorded, at snug_empty_cache, or when memory runs
 * short. */
SNUG_API snug_status snug_free_eventually(void *ptr);

/* Frees, and returns all cached memory of the device to the driver. It waits, as cudaFree does. */
SNUG_API snug_status snug_free_uncached(void *ptr);

/* PyTorch's and CuPy's allocations wait for the device without a deadline. This is polled during
 * long waits, with no lock held; true ends the call with SNUG_ERROR_INTERRUPTED. */
SNUG_API void snug_set_interrupt_check(bool (*interrupted)(void));

/* Binds the account's live bytes. If all accounts in use have one, their sum binds what is held. */
SNUG_API snug_status snug_account_set_limit(snug_account account, int device, size_t bytes);

/* The same, as a fraction of the device. */
SNUG_API snug_status snug_account_set_fraction(snug_account account, int device, double fraction);

SNUG_API snug_status snug_account_stats(snug_account account, int device,
                                        snug_account_figures *figures);

/* Resets the peaks or, if not `peaks`, the totals. */
SNUG_API snug_status snug_account_reset(snug_account account, int device, bool peaks);

/* About the largest block that the account could get now without taking the headroom. */
SNUG_API snug_status snug_account_room(snug_account account, int device, size_t *bytes);

/* ---- Devices ---- */

/* Bit d is set once device d has been used. */
SNUG_API uint64_t snug_devices_in_use(void);

/* Whether this is a child that was forked after first use. Whatever it has inherited is its
 * parent's, and any lock may be held by a thread that does not exist here. */
SNUG_API bool snug_is_forked(void);

/* For programs that rely on freed memory staying with its stream: it then leaves only once every
 * lasting stream has passed the free. */
SNUG_API snug_status snug_fence_every_stream(int device);

/* Lets each device reach the other's blocks, if the driver allows it. A refusal is no error. */
SNUG_API snug_status snug_connect_peers(int device, int peer);
SNUG_API bool snug_has_peer_access(int device, int peer);

/* ---- Mapped or plain memory, under SNUG_VIRTUAL_MEMORY=auto ---- */

/* Later blocks of every device lie in cuMemAlloc segments. The first call logs `reason`, which is a
 * clause such as "UCX is loaded". */
SNUG_API snug_status snug_prefer_plain_memory(const char *reason);
SNUG_API void snug_prefer_mapped_memory(void);

/* The live bytes, of all devices, that lie in mapped memory. It takes time linear in the blocks. */
SNUG_API uint64_t snug_mapped_bytes_live(void);

/* `check` is called with no lock held before an allocation leaves the warm path. */
SNUG_API void snug_set_growth_check(void (*check)(void));

/* ---- Private pools, for CUDA graphs. What a pool has had, only its own blocks get again ---- */

typedef struct {
    uint64_t first, second; /* {0, 0} is no pool */
} snug_pool_id;

/* Where a pool gets its memory, if not from the heap. These are called with no lock held. */
typedef struct {
    void *(*alloc)(void *context, size_t size, void *stream);
    void (*free)(void *context, void *ptr, size_t size, void *stream);
    void *context;
} snug_pool_source;

/* Creates the pool, or adds a reference. `source` may be NULL. */
SNUG_API snug_status snug_pool_retain(int device, snug_pool_id id, const snug_pool_source *source);

/* The memory of a pool without references returns at snug_empty_cache, or when memory runs short.
 */
SNUG_API snug_status snug_pool_release(int device, snug_pool_id id);
SNUG_API snug_status snug_pool_references(int device, snug_pool_id id, int *count);

/* These enclose any capture of `stream`. Between them snug never synchronises the device. */
SNUG_API snug_status snug_pool_begin(int device, void *stream);
SNUG_API snug_status snug_pool_end(int device);

typedef enum {
    SNUG_POOL_GROW,
    SNUG_POOL_GROW_WHOLE, /* from now on a block is a whole segment, of the source or else of plain
                             memory */
    SNUG_POOL_CACHED,     /* only from what the pool has */
    SNUG_POOL_AT          /* exactly at `*ptr`, which the pool has and is free */
} snug_pool_mode;

/* The stream may be in capture. */
SNUG_API snug_status snug_pool_alloc(snug_account account, void **ptr, size_t size, int device,
                                     void *stream, snug_pool_id id, snug_pool_mode mode);

/* Returns the free memory of this pool, once it has been released, and nothing else. */
SNUG_API snug_status snug_pool_empty(int device, snug_pool_id id);

/* Synchronises the device, unless a pool has begun, and trims all, released pools too. */
SNUG_API snug_status snug_empty_cache(int device);

/* ---- Looking at the heap ---- */

typedef enum {
    SNUG_RANGE_LIVE,
    SNUG_RANGE_PENDING,
    SNUG_RANGE_CACHED,
    SNUG_RANGE_UNBACKED
} snug_range_state;

typedef struct {
    void *ptr, *stream, *region;
    size_t size, requested;
    snug_pool_id pool;
    snug_range_state state;
    snug_account account;
    int device;
    bool segment; /* its region is one piece of memory */
    bool small, on_host;
} snug_range;

/* Visits each region by rising address. `visit` must not call snug. */
SNUG_API snug_status snug_walk(int device, void (*visit)(void *context, const snug_range *range),
                               void *context);

SNUG_API snug_status snug_describe(const void *ptr, snug_range *block);

/* ---- Sharing blocks with other processes of the same user ---- */

typedef struct {
    uint64_t server, secret, address, size; /* `server` is 0 for a block in a segment */
    uint64_t offset;                        /* of such a block in its segment */
    char segment[64];                       /* the driver's CUipcMemHandle */
} snug_ticket;

/* The block must stay live, and this process too, until the other has closed it. */
SNUG_API snug_status snug_share(const void *ptr, snug_ticket *ticket);
SNUG_API snug_status snug_open_shared(const snug_ticket *ticket, int device, void **ptr);
SNUG_API snug_status snug_close_shared(int device, void *ptr);

#ifdef __cplusplus
}
#endif

#endif
