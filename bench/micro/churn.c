/* The timed loops of bench/microbenchmarks.py, over any library with snug's calls. */
#include "base/common.h"
#include "snug.h"

#include <cuda.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIZES = 4096, BATCH = 64, MOST_THREADS = 8, MOST_SAMPLES = 100000 };
#define PHASE_NS 40000000

/* Blocks of log-uniform sizes replace each other at random. Mirrored in microbenchmarks.py. */
typedef struct {
    __typeof__(snug_alloc) *alloc;
    __typeof__(snug_free) *free; /* or NULL, for free_async */
    __typeof__(snug_free_async) *free_async;
    __typeof__(snug_record_stream) *record_stream; /* or NULL, to record none */
    void **streams, *recorded_stream;
    uint64_t stream_count, least, most, live, threads, frees_elsewhere;
    double mean_ns, median_ns, p99_ns, worst_ns, host_bytes_a_block; /* results */
} churn;

typedef struct {
    churn *churn;
    CUcontext context;
    pthread_barrier_t *barrier;
    void **blocks;
    uint64_t count, random, pairs, elapsed_ns, sizes[SIZES];
} worker;

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void must(long status) {
    if (!status) return;
    fprintf(stderr, "a call of the microbenchmark failed with status %ld\n", status);
    _Exit(1);
}

static uint64_t draw(worker *worker, uint64_t bound) {
    worker->random = worker->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (worker->random >> 32) * bound >> 32;
}

/* The count of streams is a power of two. */
static void *stream_of(const churn *churn, uint64_t slot) {
    return churn->streams[slot & (churn->stream_count - 1)];
}

static void take(worker *worker, uint64_t slot) {
    const churn *churn = worker->churn;
    must(churn->alloc(&worker->blocks[slot], worker->sizes[draw(worker, SIZES)], 0,
                      stream_of(churn, slot)));
    if (churn->record_stream)
        must(churn->record_stream(worker->blocks[slot], churn->recorded_stream));
}

static void give(const worker *worker, uint64_t slot) {
    const churn *churn = worker->churn;
    must(churn->free ? churn->free(worker->blocks[slot])
                     : churn->free_async(worker->blocks[slot], stream_of(churn, slot)));
}

static void replace_one(worker *worker) {
    uint64_t slot = draw(worker, worker->count);
    give(worker, slot);
    take(worker, slot);
}

static void take_all(worker *worker) {
    for (uint64_t slot = 0; slot < worker->count; slot++) take(worker, slot);
}

static void *give_all(void *argument) {
    worker *worker = argument;
    must(cuCtxSetCurrent(worker->context));
    uint64_t start = now_ns();
    for (uint64_t slot = 0; slot < worker->count; slot++) give(worker, slot);
    worker->elapsed_ns += now_ns() - start;
    return NULL;
}

static void replace_for_a_while(worker *worker) {
    uint64_t start = now_ns();
    for (worker->pairs = 0; (worker->elapsed_ns = now_ns() - start) < PHASE_NS;
         worker->pairs += BATCH)
        for (int i = 0; i < BATCH; i++) replace_one(worker);
}

static void hand_over_for_a_while(worker *worker) {
    for (worker->pairs = worker->elapsed_ns = 0; worker->elapsed_ns < PHASE_NS;
         worker->pairs += worker->count) {
        pthread_t other;
        must(pthread_create(&other, NULL, give_all, worker) || pthread_join(other, NULL));
        uint64_t start = now_ns();
        take_all(worker);
        worker->elapsed_ns += now_ns() - start;
    }
}

/* The first round warms the allocator. */
static void *work(void *argument) {
    worker *worker = argument;
    must(cuCtxSetCurrent(worker->context));
    for (int round = 0; round < 2; round++) {
        pthread_barrier_wait(worker->barrier);
        (worker->churn->frees_elsewhere ? hand_over_for_a_while : replace_for_a_while)(worker);
    }
    return NULL;
}

static int ascending(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Each sample includes one reading of the clock. */
static void sample_latency(worker *worker) {
    static uint64_t samples[MOST_SAMPLES];
    size_t count = 0;
    for (uint64_t start = now_ns(), last = start; count < MOST_SAMPLES && last - start < PHASE_NS;
         count++) {
        replace_one(worker);
        samples[count] = now_ns() - last;
        last += samples[count];
    }
    qsort(samples, count, sizeof *samples, ascending);
    size_t median = count / 2, p99 = count * 99 / 100;
    worker->churn->median_ns = (double)samples[median];
    worker->churn->p99_ns = (double)samples[p99];
    worker->churn->worst_ns = (double)samples[count - 1];
}

static double host_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
}

static void start_worker(worker *worker, churn *churn, uint64_t seed) {
    *worker = (__typeof__(*worker)){
        .churn = churn, .count = churn->live / churn->threads, .random = seed};
    must(cuCtxGetCurrent(&worker->context) ||
         !(worker->blocks = calloc(worker->count, sizeof(void *))));
    for (int i = 0; i < SIZES; i++)
        worker->sizes[i] =
            (uint64_t)((double)churn->least *
                       pow((double)churn->most / (double)churn->least, (double)i / SIZES));
    double before = host_bytes();
    take_all(worker);
    churn->host_bytes_a_block = (host_bytes() - before) / (double)worker->count;
}

/* With several threads, the mean is wall time over the pairs of them all. */
void churn_run(churn *churn) {
    static worker workers[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    pthread_barrier_t barrier;
    uint64_t pairs = 0, elapsed_ns = 0, count = churn->threads;
    must(!count || count > MOST_THREADS || pthread_barrier_init(&barrier, NULL, (unsigned)count));
    for (uint64_t i = 0; i < count; i++) start_worker(&workers[i], churn, i);
    for (uint64_t i = 0; i < count; i++) {
        workers[i].barrier = &barrier;
        must(pthread_create(&threads[i], NULL, work, &workers[i]));
    }
    for (uint64_t i = 0; i < count; i++) {
        must(pthread_join(threads[i], NULL));
        pairs += workers[i].pairs;
        elapsed_ns = max_of(elapsed_ns, workers[i].elapsed_ns);
    }
    churn->mean_ns = (double)elapsed_ns / (double)pairs;
    sample_latency(&workers[0]);
    for (uint64_t i = 0; i < count; i++) {
        give_all(&workers[i]);
        free(workers[i].blocks);
    }
    pthread_barrier_destroy(&barrier);
}
