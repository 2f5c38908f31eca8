/* A jemalloc arena whose extent hooks reserve device addresses and back them by the granule. It
 * keeps freed memory until the device is full, and then purges and tries again. */
#include "base/common.h"
#include "peer.h"

#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define GRANULE (2 * MIB)
#define ADDRESS_SPACE (4096 * GIB)

static const CUmemAllocationProp memory = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                           .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t hooks_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned arena;
static CUdeviceptr base;
static uint64_t top;
static uint32_t committed[ADDRESS_SPACE / GRANULE]; /* bytes; a granule is mapped while not 0 */

PEER_LAST_ERROR("jemalloc")

/* jemalloc's address tree holds 48 bits, so it is given offsets into the reservation. */
#define FIRST_OFFSET ((uint64_t)1 << 44)

static bool map_granule(CUdeviceptr address) {
    CUmemGenericAllocationHandle handle;
    CUmemAccessDesc access = {memory.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (cuMemCreate(&handle, GRANULE, &memory, 0)) return false;
    if (cuMemMap(address, GRANULE, 0, handle, 0) || cuMemSetAccess(address, GRANULE, &access, 1) ||
        cuMemRelease(handle))
        abort();
    return true;
}

static uint64_t piece_at(uint64_t at, uint64_t end) {
    return min_of(end, round_down(at, GRANULE) + GRANULE) - at;
}

static void uncover(uint64_t start, uint64_t end) {
    for (uint64_t at = start; at < end; at += piece_at(at, end)) {
        committed[at / GRANULE] -= piece_at(at, end);
        if (!committed[at / GRANULE] && cuMemUnmap(base + round_down(at, GRANULE), GRANULE))
            abort();
    }
}

static bool cover(uint64_t start, uint64_t end) {
    for (uint64_t at = start; at < end; at += piece_at(at, end)) {
        if (!committed[at / GRANULE] && !map_granule(base + round_down(at, GRANULE))) {
            uncover(start, at);
            return false;
        }
        committed[at / GRANULE] += piece_at(at, end);
    }
    return true;
}

static void *reserve(extent_hooks_t *hooks, void *wanted, size_t size, size_t alignment, bool *zero,
                     bool *commit, unsigned index) {
    (void)hooks, (void)zero, (void)index;
    pthread_mutex_lock(&hooks_lock);
    uint64_t start = round_up(top, alignment);
    bool served =
        !wanted && start + size <= ADDRESS_SPACE && (!*commit || cover(start, start + size));
    if (served) top = start + size;
    pthread_mutex_unlock(&hooks_lock);
    return served ? (void *)(FIRST_OFFSET + start) : NULL;
}

/* The remaining hooks give false for success. */
static bool commit(extent_hooks_t *hooks, void *extent, size_t size, size_t offset, size_t length,
                   unsigned index) {
    (void)hooks, (void)size, (void)index;
    uint64_t start = (uint64_t)extent - FIRST_OFFSET + offset;
    pthread_mutex_lock(&hooks_lock);
    bool covered = cover(start, start + length);
    pthread_mutex_unlock(&hooks_lock);
    return !covered;
}

static bool decommit(extent_hooks_t *hooks, void *extent, size_t size, size_t offset, size_t length,
                     unsigned index) {
    (void)hooks, (void)size, (void)index;
    uint64_t start = (uint64_t)extent - FIRST_OFFSET + offset;
    if (cuCtxSynchronize()) return true;
    pthread_mutex_lock(&hooks_lock);
    uncover(start, start + length);
    pthread_mutex_unlock(&hooks_lock);
    return false;
}

static bool split(extent_hooks_t *hooks, void *extent, size_t size, size_t low, size_t high,
                  bool is_committed, unsigned index) {
    (void)hooks, (void)extent, (void)size, (void)low, (void)high, (void)is_committed, (void)index;
    return false;
}

static bool merge(extent_hooks_t *hooks, void *low, size_t low_size, void *high, size_t high_size,
                  bool is_committed, unsigned index) {
    (void)hooks, (void)low, (void)low_size, (void)high, (void)high_size, (void)is_committed,
        (void)index;
    return false;
}

static void control(const char *name, void *value, size_t size) {
    char path[64];
    snprintf(path, sizeof path, "arena.%u.%s", arena, name);
    if (mallctl(path, NULL, NULL, value, size)) abort();
}

/* Hooks given at creation would also serve the arena's own metadata, which the host must reach. */
static void start(void) {
    static extent_hooks_t hooks = {
        .alloc = reserve, .commit = commit, .decommit = decommit, .split = split, .merge = merge};
    extent_hooks_t *pointer = &hooks;
    size_t size = sizeof arena;
    ssize_t never = -1;
    if (cuMemAddressReserve(&base, ADDRESS_SPACE, GRANULE, 0, 0) ||
        mallctl("arenas.create", &arena, &size, NULL, 0))
        abort();
    control("extent_hooks", &pointer, sizeof pointer);
    control("dirty_decay_ms", &never, sizeof never);
}

snug_status snug_alloc(void **ptr, size_t size, int device, void *stream) {
    (void)device, (void)stream;
    *ptr = NULL;
    if (!size) return SNUG_OK;
    pthread_once(&once, start);
    int flags = MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE | MALLOCX_ALIGN(SNUG_ALIGNMENT);
    void *block = mallocx(size, flags);
    if (!block) {
        control("purge", NULL, 0);
        block = mallocx(size, flags);
    }
    if (!block) return SNUG_ERROR_OUT_OF_MEMORY;
    *ptr = (void *)((uint64_t)block - FIRST_OFFSET + base);
    return SNUG_OK;
}

snug_status snug_free(void *ptr) {
    if (ptr) dallocx((void *)((uint64_t)ptr - base + FIRST_OFFSET), MALLOCX_TCACHE_NONE);
    return SNUG_OK;
}
