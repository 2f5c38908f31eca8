/* What the driver shim adds to a call: warm allocations and frees through it, and straight to snug.
 * It runs on whichever driver is found, simulated or real. */
#include "base/common.h"
#include "shim.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BLOCKS = 64, PASSES = 2000, ROUNDS = 25 };

#define QUOTE(name) #name
#define FIND(library, name) ((__typeof__(name) *)dlsym(library, QUOTE(name)))
#define MUST(call)                                                                                 \
    do {                                                                                           \
        int failure = (call);                                                                      \
        if (failure) exit(fprintf(stderr, "%s failed with %d\n", #call, failure) ? 1 : 2);         \
    } while (0)

static CUmemoryPool pool;
static CUstream stream;
static __typeof__(cuMemAllocFromPoolAsync) *pool_alloc;
static __typeof__(cuMemFreeAsync) *pool_free;

static void through_shim(void) {
    CUdeviceptr blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) MUST(pool_alloc(&blocks[i], (i + 1) * 4096, pool, stream));
    for (size_t i = 0; i < BLOCKS; i++) MUST(pool_free(blocks[i], stream));
}

static void straight(void) {
    void *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        MUST(snug_account_alloc(SNUG_ACCOUNT_JAX, &blocks[i], (i + 1) * 4096, 0, stream));
    for (size_t i = 0; i < BLOCKS; i++) MUST(snug_free_async(blocks[i], stream));
}

static void keep_best(void (*pass)(void), double *best) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < PASSES; i++) pass();
    clock_gettime(CLOCK_MONOTONIC, &end);
    double ns = (double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec);
    ns /= 2 * PASSES * BLOCKS;
    if (!*best || ns < *best) *best = ns;
}

static void *nothing(void *unused) { return unused; }

int main(void) {
    CUcontext context;
    pthread_t thread;
    char card[128];
    if (!dlopen(SHIM_PATH, RTLD_NOW)) return fprintf(stderr, "%s\n", dlerror()), 1;
    void *front = dlopen("libcuda.so.1", RTLD_NOW);
    MUST(!FIND(front, snug_shim_driver));
    MUST(pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL));
    MUST(FIND(front, cuInit)(0));
    MUST(FIND(front, cuDeviceGetName)(card, sizeof card, 0));
    MUST(FIND(front, cuDevicePrimaryCtxRetain)(&context, 0));
    MUST(FIND(front, cuCtxSetCurrent)(context));
    FIND(front, snug_shim_begin)(SNUG_ACCOUNT_JAX);
    MUST(FIND(front, cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    MUST(FIND(front, cuDeviceGetDefaultMemPool)(&pool, 0));
    FIND(front, snug_shim_end)();
    pool_alloc = FIND(front, cuMemAllocFromPoolAsync);
    pool_free = FIND(front, cuMemFreeAsync);

    double with = 0, without = 0;
    for (int round = 0; round < ROUNDS; round++) {
        keep_best(through_shim, &with);
        keep_best(straight, &without);
    }
    bool same =
        FIND(front, cuLaunchKernel) == FIND(FIND(front, snug_shim_driver)(), cuLaunchKernel);
    printf("Driver shim on %s: a warm allocation or free takes %.1f ns through it and %.1f ns "
           "without, so it adds %.1f ns. Other calls %s.\n",
           card, with, without, with - without, same ? "go straight to the driver" : "ARE WRAPPED");
    return !same;
}
