/* snug: a CUDA caching allocator on the driver's virtual memory API.
 *
 * Every call is thread safe, needs no current context and no initialisation. A `stream` is a
 * CUstream or cudaStream_t; NULL is the legacy default stream. docs/c-api.md is the manual. */
#ifndef SNUG_H
#define SNUG_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SNUG_API __attribute__((visibility("default")))
#define SNUG_ALIGNMENT 512
#define SNUG_NO_LIMIT SIZE_MAX

/* After any error the heap is intact, and a block that failed to be freed is still live. */
typedef enum snug_status {
    SNUG_OK = 0,
    SNUG_ERROR_OUT_OF_MEMORY = 1, /* the device or the limit has no room */
    SNUG_ERROR_HOST_MEMORY = 2,
    SNUG_ERROR_INVALID_ARGUMENT = 3,
    SNUG_ERROR_INVALID_DEVICE = 4,
    SNUG_ERROR_INVALID_POINTER = 5, /* freed already, interior, or not snug's */
    SNUG_ERROR_INVALID_OPTION = 6,  /* a SNUG_ variable */
    SNUG_ERROR_NO_DRIVER = 7,       /* missing, too old, without a GPU, or shut down */
    SNUG_ERROR_DRIVER = 8,          /* a driver call failed */
    SNUG_ERROR_CAPTURE = 9,         /* the stream is being captured into a graph */
    SNUG_ERROR_FORKED = 10,         /* the parent process had used CUDA */
    SNUG_ERROR_TIMEOUT = 11,        /* the device did not finish its work in time */
    SNUG_ERROR_CORRUPT = 12,        /* from snug_check alone */
    SNUG_ERROR_INTERRUPTED = 13,    /* a framework ended a wait, as at Ctrl-C */
    SNUG_ERROR_PAUSED = 14          /* between snug_pause and snug_resume */
} snug_status;

/* The calling thread's last failure, in words. Valid until its next call of snug. */
SNUG_API const char *snug_last_error(void);

/* The block may be used in the order of `stream`. Size 0 gives NULL and SNUG_OK. */
SNUG_API snug_status snug_alloc(void **ptr, size_t size, int device, void *stream);

/* Frees in the order of the block's own stream, which must still exist. NULL does nothing. */
SNUG_API snug_status snug_free(void *ptr);

/* Frees in the order of `stream`, a stream of the block's device that the caller has ordered after
 * all unrecorded uses. The block's own stream is not touched. */
SNUG_API snug_status snug_free_async(void *ptr, void *stream);

/* Keeps the block from being reused until the work that is on `stream` at the time of the free has
 * finished. The stream must exist until then. */
SNUG_API snug_status snug_record_stream(void *ptr, void *stream);

/* Promises that `stream` is never destroyed, and is not being captured when blocks are allocated or
 * freed on it. Such calls then skip the driver, as those on the legacy stream do. */
SNUG_API snug_status snug_vouch_for_stream(int device, void *stream);

/* Lets kernels and copies of `peer` reach all present and future blocks of `device`. */
SNUG_API snug_status snug_enable_peer_access(int device, int peer);

/* Returns cached memory to the driver, down to `keep` bytes held or the preallocated amount. */
SNUG_API snug_status snug_trim(int device, size_t keep);

/* Replaces SNUG_LIMIT. Lowered below what is held, it trims and then refuses growth. */
SNUG_API snug_status snug_set_limit(int device, size_t bytes);

/* Replaces SNUG_PREALLOCATE: takes `bytes` now, as far as the device has them, and keeps them. */
SNUG_API snug_status snug_preallocate(int device, size_t bytes);

/* In bytes, over all devices. */
typedef struct snug_pause_result {
    uint64_t saved;    /* copied to the host */
    uint64_t returned; /* to the driver, by this call */
    uint64_t
        stayed; /* shared with another process, or plain memory, whose address cannot be kept */
} snug_pause_result;

/* Waits for all devices, saves live blocks to the host and returns their memory. No thread may use
 * a GPU during this call or snug_resume. Between them blocks can be freed, allocations fail, and
 * kernels fault. After a failure of either, nothing is lost and it can be repeated. `result` may be
 * NULL. */
SNUG_API snug_status snug_pause(snug_pause_result *result);

/* Brings the blocks back at their addresses. */
SNUG_API snug_status snug_resume(void);

/* A discardable block is not saved by a pause, and comes back as zeros. `size` must be its size. */
SNUG_API snug_status snug_set_discardable(const void *ptr, size_t size, int discardable);

/* Returns the pinned host memory that is otherwise kept for the next pause. */
SNUG_API snug_status snug_release_pause_buffers(void);

/* Fields are only ever appended. held + paused = live + pending + cached, in bytes. */
typedef struct snug_stats {
    uint64_t requested, peak_requested; /* live bytes as asked for */
    uint64_t live;                      /* the same, rounded to SNUG_ALIGNMENT */
    uint64_t pending;                   /* freed, but waiting for recorded streams */
    uint64_t cached;
    uint64_t held, peak_held; /* physical memory */
    uint64_t limit;           /* at most the device's size */
    uint64_t preallocated;
    uint64_t allocations, frees, failures;
    uint64_t handles, mappings; /* mappings - handles = stale aliases */
    uint64_t address_space;
    uint64_t waits; /* calls that waited for the device */
    /* Overflow, which none of the above counts. `host_allocated` is all bytes ever. */
    uint64_t host_live, host_held, host_allocated;
    uint64_t paused; /* returned by snug_pause, and due to come back */
} snug_stats;

/* Pass sizeof(snug_stats), so that the program keeps working with later releases. */
SNUG_API snug_status snug_get_stats(int device, snug_stats *stats, size_t stats_size);
SNUG_API snug_status snug_reset_peaks(int device);

/* Recomputes every invariant of the device's heap, in time linear in its blocks. */
SNUG_API snug_status snug_check(int device);

/* For torch.cuda.memory.CUDAPluggableAllocator. The first throws PyTorch's exceptions. */
SNUG_API void *snug_torch_malloc(size_t size, int device, void *stream);
SNUG_API void snug_torch_free(void *ptr, size_t size, int device, void *stream);

/* Connects PyTorch's other hooks, if snug is its current pluggable allocator. The first
 * snug_torch_malloc does so too; this is for a memory fraction that is set before it. */
SNUG_API void snug_torch_attach(void);

#ifdef __cplusplus
}
#endif

#endif
