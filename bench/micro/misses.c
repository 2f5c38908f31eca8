/* snug's own time in a miss, in heaps with many streams and many gaps. It runs on the simulator,
 * whose time is taken out, and counts this thread's processor time alone.
 *
 * miss-cost STREAMS GAPS ALLOCATIONS roomy|tight    prints one JSON object */
#include "platform/driver.h"
#include "simgpu.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_STREAMS = 256, SLOTS = 512, SMALL_GAP_BYTES = 64 << 10, MEDIUM_GAP_EVERY = 50 };
#define LARGEST_BLOCK_BYTES (96 * MIB)
#define CHURN_BYTES (SLOTS * LARGEST_BLOCK_BYTES / 4)

static uint64_t in_driver_ns, random_state = 1;
static driver_table simulated;

static uint64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* No call that snug makes has more than five arguments, all in integer registers. */
typedef CUresult any_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
#define DEFINE_TIMED(name)                                                                         \
    static CUresult timed_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d,               \
                                 uintptr_t e) {                                                    \
        uint64_t start = now_ns(CLOCK_MONOTONIC);                                                  \
        CUresult result = ((any_call *)(void (*)(void))simulated.name)(a, b, c, d, e);             \
        in_driver_ns += now_ns(CLOCK_MONOTONIC) - start;                                           \
        return result;                                                                             \
    }
#define USE_TIMED(name) driver.name = (__typeof__(driver.name))(void (*)(void))timed_##name;
#define TIMED_CALLS(X)                                                                             \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemGetInfo)                                                                                \
    X(cuEventCreate)                                                                               \
    X(cuEventRecord) X(cuEventQuery) X(cuStreamQuery) X(cuStreamWaitEvent) X(cuStreamIsCapturing)
TIMED_CALLS(DEFINE_TIMED)

static void check(int status) {
    if (!status) return;
    fprintf(stderr, "miss-cost: %s\n", snug_last_error());
    exit(1);
}

static uint64_t below(uint64_t bound) {
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (random_state >> 24) % bound;
}

static void *take(uint64_t size, CUstream stream) {
    void *ptr;
    check(snug_alloc(&ptr, size, 0, stream));
    return ptr;
}

/* Every gap lies between two blocks that stay. */
static void make_gaps(const CUstream *streams, size_t stream_count, size_t count) {
    void **gaps = calloc(count + 1, sizeof *gaps);
    check(!gaps);
    for (size_t i = 0; i < count; i++) {
        uint64_t size = i % MEDIUM_GAP_EVERY ? SMALL_GAP_BYTES : 3 * MIB;
        gaps[i] = take(size, streams[i % stream_count]);
        take(size, streams[i % stream_count]);
    }
    for (size_t i = 0; i < count; i++) check(snug_free(gaps[i]));
    free(gaps);
}

typedef struct {
    uint64_t count, total_ns, worst_ns;
} misses;

static void *timed_take(misses *misses, uint64_t size, CUstream stream) {
    uint64_t start = now_ns(CLOCK_THREAD_CPUTIME_ID);
    in_driver_ns = 0;
    void *ptr = take(size, stream);
    uint64_t own = minus_or_zero(now_ns(CLOCK_THREAD_CPUTIME_ID) - start, in_driver_ns);
    if (in_driver_ns)
        *misses = (__typeof__(*misses)){misses->count + 1, misses->total_ns + own,
                                        max_of(misses->worst_ns, own)};
    return ptr;
}

/* The streams take turns at being the busiest, so that memory must keep changing hands. */
static misses churn(const CUstream *streams, size_t stream_count, size_t allocations) {
    static void *blocks[SLOTS];
    misses misses = {0};
    for (size_t i = 0; i < allocations; i++) {
        void **slot = &blocks[below(SLOTS)];
        CUstream stream = streams[(below(2) ? i / 2000 : below(stream_count)) % stream_count];
        check(snug_free(*slot));
        *slot = timed_take(&misses, 1 + below(LARGEST_BLOCK_BYTES >> below(4)), stream);
        check((int)cuMemsetD8Async((CUdeviceptr)*slot, 0, 1, stream));
    }
    return misses;
}

int main(int argc, char **argv) {
    static CUstream streams[MOST_STREAMS];
    CUcontext context;
    snug_stats stats;
    size_t stream_count = argc == 5 ? strtoul(argv[1], NULL, 10) : 0;
    if (!stream_count || stream_count > MOST_STREAMS)
        return fputs("usage: miss-cost STREAMS GAPS ALLOCATIONS roomy|tight\n", stderr), 2;
    check(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    for (size_t i = 0; i < stream_count; i++)
        check(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING) ||
              snug_vouch_for_stream(0, streams[i]));
    make_gaps(streams, stream_count, strtoul(argv[2], NULL, 10));
    check(snug_get_stats(0, &stats, sizeof stats));
    if (!strcmp(argv[4], "tight")) check(snug_set_limit(0, stats.held + CHURN_BYTES * 3 / 2));

    simulated = driver;
    TIMED_CALLS(USE_TIMED)
    misses misses = churn(streams, stream_count, strtoul(argv[3], NULL, 10));
    simgpu_ledger ledger;
    simgpu_read_ledger(0, &ledger);
    printf("{\"misses\": %" PRIu64 ", \"mean_ns\": %" PRIu64 ", \"worst_ns\": %" PRIu64
           ", \"peak_mappings\": %" PRIu64 ", \"address_space\": %" PRIu64 ", \"stalls\": %" PRIu64
           "}\n",
           misses.count, misses.total_ns / max_of(misses.count, 1), misses.worst_ns,
           ledger.peak_mappings, ledger.address_space, ledger.stalls);
    return 0;
}
