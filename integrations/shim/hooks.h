/* The driver calls that the shim takes over, and what its files share. */
#ifndef SNUG_SHIM_HOOKS_H
#define SNUG_SHIM_HOOKS_H

#include "base/common.h"
#include "shim.h"

#include <cuda.h>
#include <stdatomic.h>

/* Every way to begin a capture takes a stream and at most five more integers or pointers. */
typedef CUresult begin_call(CUstream, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
typedef CUresult end_call(CUstream, CUgraph *);
typedef CUresult create_call(CUstream *, unsigned);
typedef CUresult create_with_priority_call(CUstream *, unsigned, int);
typedef CUresult destroy_call(CUstream);
typedef CUresult alloc_call(CUdeviceptr *, size_t, CUmemoryPool, CUstream);
typedef CUresult free_async_call(CUdeviceptr, CUstream);
typedef CUresult free_call(CUdeviceptr);
typedef CUresult default_pool_call(CUmemoryPool *, CUdevice);
typedef CUresult attribute_call(CUmemoryPool, CUmemPool_attribute, void *);
typedef CUresult access_call(CUmemoryPool, const CUmemAccessDesc *, size_t);
typedef CUresult trim_call(CUmemoryPool, size_t);
typedef CUresult old_lookup_call(const char *, void **, int, cuuint64_t);
typedef CUresult lookup_call(const char *, void **, int, cuuint64_t,
                             CUdriverProcAddressQueryResult *);

/* Its name here, its type, the driver's name and suffix, and the CUDA version that brought that
 * form (cudaTypedefs.h). With version 0, cuGetProcAddress never hands it out. */
#define HOOKS(X)                                                                                   \
    X(alloc, alloc_call, "cuMemAllocFromPoolAsync", "", 11020)                                     \
    X(alloc_per_thread, alloc_call, "cuMemAllocFromPoolAsync", "_ptsz", 11020)                     \
    X(free_async, free_async_call, "cuMemFreeAsync", "", 11020)                                    \
    X(free_async_per_thread, free_async_call, "cuMemFreeAsync", "_ptsz", 11020)                    \
    X(free_now, free_call, "cuMemFree", "_v2", 3020)                                               \
    X(default_pool, default_pool_call, "cuDeviceGetDefaultMemPool", "", 11020)                     \
    X(set_attribute, attribute_call, "cuMemPoolSetAttribute", "", 11020)                           \
    X(get_attribute, attribute_call, "cuMemPoolGetAttribute", "", 11020)                           \
    X(set_access, access_call, "cuMemPoolSetAccess", "", 11020)                                    \
    X(trim, trim_call, "cuMemPoolTrimTo", "", 11020)                                               \
    X(create, create_call, "cuStreamCreate", "", 2000)                                             \
    X(create_with_priority, create_with_priority_call, "cuStreamCreateWithPriority", "", 5050)     \
    X(old_destroy, destroy_call, "cuStreamDestroy", "", 2000)                                      \
    X(destroy, destroy_call, "cuStreamDestroy", "_v2", 4000)                                       \
    X(end, end_call, "cuStreamEndCapture", "", 10000)                                              \
    X(end_per_thread, end_call, "cuStreamEndCapture", "_ptsz", 10000)                              \
    X(old_lookup, old_lookup_call, "cuGetProcAddress", "", 11030)                                  \
    X(lookup, lookup_call, "cuGetProcAddress", "_v2", 12000)                                       \
    BEGIN_HOOKS(X)

#define BEGIN_HOOKS(X)                                                                             \
    X(old_begin, begin_call, "cuStreamBeginCapture", "", 10000)                                    \
    X(old_begin_per_thread, begin_call, "cuStreamBeginCapture", "_ptsz", 10000)                    \
    X(begin, begin_call, "cuStreamBeginCapture", "_v2", 10010)                                     \
    X(begin_per_thread, begin_call, "cuStreamBeginCapture", "_v2_ptsz", 10010)                     \
    X(begin_to_graph, begin_call, "cuStreamBeginCaptureToGraph", "", 12030)                        \
    X(begin_to_graph_per_thread, begin_call, "cuStreamBeginCaptureToGraph", "_ptsz", 12030)        \
    X(begin_again, begin_call, "cuStreamBeginRecaptureToGraph", "", 0)                             \
    X(begin_again_per_thread, begin_call, "cuStreamBeginRecaptureToGraph", "_ptsz", 0)

#pragma GCC visibility push(hidden)

#define DECLARE_HOOK(name, type, ...) type hook_##name;
HOOKS(DECLARE_HOOK)

/* ---- entry_points.c ---- */

/* NULL where the driver lacks the call; its hook is then never handed out. */
typedef struct {
#define REAL_MEMBER(name, type, ...) type *name;
    HOOKS(REAL_MEMBER)
    __typeof__(cuStreamIsCapturing) *is_capturing;
} real_driver;
extern real_driver real;

/* ---- allocators.c ---- */

/* A stream on which a framework allocates. snug has been promised that it lasts. */
typedef struct {
    CUstream stream;
    CUmemoryPool pool;
    snug_account account;
    int device;
} route;

/* Routes are only ever appended, and complete before they are counted. */
enum { MAX_ROUTES = 256 };
extern route routes[MAX_ROUTES];
extern atomic_int route_count;

/* Until a pool is served, no pointer that reaches the shim is snug's. */
extern atomic_bool serving;

/* The device whose pool this is, or -1 if snug does not serve it. */
int allocators_device_of(CUmemoryPool pool);

void allocators_note_pool(CUmemoryPool pool, int device);
void allocators_note_threshold(int device, uint64_t threshold);
void allocators_note_stream(CUstream stream);

/* False if the stream has a route, and so must not be destroyed. */
bool allocators_forget_stream(CUstream stream);

/* Readies the device for a block on a stream that has no route, and adds one if it may. */
snug_status allocators_prepare(CUmemoryPool pool, int device, CUstream stream,
                               snug_account *account);

/* ---- streams.c ---- */

/* At least the captures in progress. While it is 0, no stream needs asking. */
extern atomic_long possible_captures;

bool streams_ask_capturing(CUstream stream);

WARM bool streams_capturing(CUstream stream) {
    return UNLIKELY(atomic_load_explicit(&possible_captures, memory_order_acquire)) &&
           streams_ask_capturing(stream);
}

/* ---- blocks.c ---- */

/* Also prints snug's reason for a failure, which a CUresult cannot carry. */
CUresult blocks_result(snug_status status);

#pragma GCC visibility pop

#endif
