/* Seeded random use of snug from several threads, streams and devices, with kernels that fill and
 * verify every block. It runs on the simulator and on a real GPU, so it needs no test library.
 *
 * stress KERNELS.fatbin SEED THREADS OPERATIONS */
#include "snug_framework.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_THREADS = 16,
    DEVICES = 2,
    SLOTS = 48,
    POOLS = 3,
    CHECK_EVERY = 64,
    WORD_STRIDE = SNUG_ALIGNMENT / 4
};
enum { LEGACY, PER_THREAD, LASTING, OTHER_LASTING, TRANSIENT, STREAM_KINDS };

/* SUCCEED takes a status, of which 0 is success, and REQUIRE a condition. */
#define SUCCEED(call) stop_if_failed((int)(call), #call)
#define REQUIRE(condition) stop_if_failed(!(condition), #condition)

typedef struct {
    void *ptr;
    size_t size;
    uint32_t pattern;
    int device, kind;
    bool pooled;
} block;

typedef struct {
    uint64_t random;
    CUstream streams[DEVICES][STREAM_KINDS];
    block blocks[SLOTS];
} worker;

static struct {
    CUcontext context;
    CUfunction fill, verify;
    CUdeviceptr wrong_words;
    CUstream lasting[2];
} devices[DEVICES];
static int device_count;
static size_t largest_block;
static long operations;
static atomic_long allocated, refused, shared;
static void (*claim)(CUdeviceptr, size_t), (*unclaim)(CUdeviceptr, size_t);

/* Holds a block of a lasting stream, for another thread to verify and free. */
static block mailbox;
static pthread_mutex_t mailbox_lock = PTHREAD_MUTEX_INITIALIZER;

static void stop_if_failed(int failure, const char *call) {
    if (!failure) return;
    fprintf(stderr, "stress: %s gave %d; snug's last error: %s\n", call, failure,
            snug_last_error());
    abort();
}

static uint64_t below(worker *worker, uint64_t bound) {
    worker->random = worker->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (worker->random >> 24) % bound;
}

static void launch(worker *worker, const block *block, CUstream stream, bool fills) {
    uint64_t words = block->size / 4, stride = WORD_STRIDE, none = 0;
    uint64_t delay_ns = below(worker, 16) ? 0 : 300000;
    void *arguments[] = {(void *)&block->ptr,
                         &words,
                         &stride,
                         (void *)&block->pattern,
                         fills ? (void *)&delay_ns : &devices[block->device].wrong_words,
                         &none};
    SUCCEED(cuLaunchKernel(fills ? devices[block->device].fill : devices[block->device].verify, 8,
                           1, 1, 128, 1, 1, 0, stream, arguments, NULL));
}

static void order(CUstream later, CUstream earlier) {
    CUevent event;
    SUCCEED(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    SUCCEED(cuEventRecord(event, earlier));
    SUCCEED(cuStreamWaitEvent(later, event, 0));
    SUCCEED(cuEventDestroy(event));
}

/* Few pools serve all threads, and each is released at once, so that they end and begin at all
 * times. */
static snug_status allocate_in_pool(worker *worker, block *block, CUstream stream) {
    snug_pool_id id = {1, below(worker, POOLS)};
    SUCCEED(snug_pool_retain(block->device, id, NULL));
    snug_status status = snug_pool_alloc(SNUG_ACCOUNT_NONE, &block->ptr, block->size, block->device,
                                         stream, id, SNUG_POOL_GROW);
    SUCCEED(snug_pool_release(block->device, id));
    return status;
}

static void allocate(worker *worker, block *block) {
    size_t scale = largest_block >> (below(worker, 3) ? below(worker, 4) : below(worker, 16));
    *block = (__typeof__(*block)){.size = 4 + below(worker, scale),
                                  .pattern = (uint32_t)below(worker, UINT32_MAX),
                                  .device = (int)below(worker, (uint64_t)device_count),
                                  .kind = (int)below(worker, STREAM_KINDS)};
    CUstream stream = worker->streams[block->device][block->kind];
    SUCCEED(cuCtxSetCurrent(NULL));
    block->pooled = block->kind != PER_THREAD && block->kind != TRANSIENT && !below(worker, 16);
    snug_status status = block->pooled
                             ? allocate_in_pool(worker, block, stream)
                             : snug_alloc(&block->ptr, block->size, block->device, stream);
    refused += status == SNUG_ERROR_OUT_OF_MEMORY;
    if (status == SNUG_ERROR_OUT_OF_MEMORY) return;
    SUCCEED(status);
    REQUIRE((uintptr_t)block->ptr % SNUG_ALIGNMENT == 0);
    allocated++;
    if (claim) claim((CUdeviceptr)block->ptr, block->size);
    SUCCEED(cuCtxSetCurrent(devices[block->device].context));
    launch(worker, block, stream, true);
}

static void release(worker *worker, block *block) {
    if (!block->ptr) return;
    CUstream own = worker->streams[block->device][block->kind];
    CUstream other = worker->streams[block->device][below(worker, STREAM_KINDS)];
    enum { RECORDED, ON_OTHER } how = (int)below(worker, 5);
    if (block->pooled && how == ON_OTHER) how = RECORDED;
    SUCCEED(cuCtxSetCurrent(devices[block->device].context));
    launch(worker, block, own, false);
    if (how <= ON_OTHER) {
        order(other, own);
        launch(worker, block, other, false);
    }
    if (unclaim) unclaim((CUdeviceptr)block->ptr, block->size);
    SUCCEED(cuCtxSetCurrent(NULL));
    if (how == RECORDED) SUCCEED(snug_record_stream(block->ptr, other));
    SUCCEED(how == ON_OTHER ? snug_free_async(block->ptr, other) : snug_free(block->ptr));
    block->ptr = NULL;
}

/* Opens the block as another process would, and verifies it there. */
static void verify_shared(worker *worker, const block *original) {
    snug_ticket ticket;
    snug_range range;
    block opened = *original;
    CUstream stream = worker->streams[opened.device][opened.kind];
    SUCCEED(snug_describe(original->ptr, &range));
    if (range.on_host || range.segment)
        return; /* the driver opens no segment of the same process */
    SUCCEED(cuCtxSetCurrent(devices[opened.device].context));
    SUCCEED(snug_share(original->ptr, &ticket));
    SUCCEED(snug_open_shared(&ticket, opened.device, &opened.ptr));
    SUCCEED(cuStreamSynchronize(stream));
    launch(worker, &opened, stream, false);
    SUCCEED(snug_close_shared(opened.device, opened.ptr));
    shared++;
}

/* How long other threads keep the device busy depends on the machine's load, so a timeout is
 * allowed. */
static void shrink(worker *worker, int device) {
    snug_status status = below(worker, 2) ? snug_empty_cache(device)
                                          : snug_trim(device, below(worker, 4 * largest_block));
    REQUIRE(status == SNUG_OK || status == SNUG_ERROR_TIMEOUT);
}

static void exchange(block *mine) {
    pthread_mutex_lock(&mailbox_lock);
    block theirs = mailbox;
    mailbox = *mine;
    *mine = theirs;
    pthread_mutex_unlock(&mailbox_lock);
}

/* Destroys the stream with work and cached blocks on it; the next one may get its handle. */
static void renew_transient(worker *worker, int device) {
    CUstream *stream = &worker->streams[device][TRANSIENT];
    for (block *each = worker->blocks; each < worker->blocks + SLOTS; each++)
        if (each->device == device && each->kind == TRANSIENT) release(worker, each);
    SUCCEED(cuCtxSetCurrent(devices[device].context));
    if (*stream) SUCCEED(cuStreamDestroy(*stream));
    SUCCEED(cuStreamCreate(stream, below(worker, 2) ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT));
}

static void *work(void *argument) {
    worker *worker = argument;
    for (int device = 0; device < device_count; device++) {
        worker->streams[device][PER_THREAD] = CU_STREAM_PER_THREAD;
        worker->streams[device][LASTING] = devices[device].lasting[0];
        worker->streams[device][OTHER_LASTING] = devices[device].lasting[1];
        renew_transient(worker, device);
    }
    for (long done = 0; done < operations; done++) {
        block *block = &worker->blocks[below(worker, SLOTS)];
        int device = (int)below(worker, (uint64_t)device_count);
        uint64_t dice = below(worker, 400);
        if (dice < 2)
            shrink(worker, device);
        else if (dice < 4 && block->ptr)
            verify_shared(worker, block);
        else if (dice < 10)
            renew_transient(worker, device);
        else if (!block->ptr)
            allocate(worker, block);
        else if (dice < 80 && block->kind != PER_THREAD && block->kind != TRANSIENT)
            exchange(block);
        else
            release(worker, block);
        if (done % CHECK_EVERY == 0) SUCCEED(snug_check(device));
    }
    for (int slot = 0; slot < SLOTS; slot++) release(worker, &worker->blocks[slot]);
    exchange(&worker->blocks[0]);
    release(worker, &worker->blocks[0]);
    return NULL;
}

static void open_device(int device, const char *kernels) {
    CUmodule module;
    SUCCEED(cuDevicePrimaryCtxRetain(&devices[device].context, device));
    SUCCEED(cuCtxSetCurrent(devices[device].context));
    SUCCEED(cuModuleLoad(&module, kernels));
    SUCCEED(cuModuleGetFunction(&devices[device].fill, module, "fill"));
    SUCCEED(cuModuleGetFunction(&devices[device].verify, module, "verify"));
    SUCCEED(cuMemAlloc(&devices[device].wrong_words, sizeof(uint64_t)));
    SUCCEED(cuMemsetD8Async(devices[device].wrong_words, 0, sizeof(uint64_t), NULL));
    SUCCEED(cuCtxSynchronize());
    for (int i = 0; i < 2; i++) {
        SUCCEED(cuStreamCreate(&devices[device].lasting[i], CU_STREAM_NON_BLOCKING));
        SUCCEED(snug_vouch_for_stream(device, devices[device].lasting[i]));
    }
}

static void close_device(int device) {
    uint64_t wrong_words = 1;
    snug_stats stats;
    SUCCEED(cuCtxSetCurrent(devices[device].context));
    SUCCEED(cuCtxSynchronize());
    SUCCEED(cuMemcpyAsync((CUdeviceptr)&wrong_words, devices[device].wrong_words,
                          sizeof wrong_words, NULL));
    SUCCEED(cuCtxSynchronize());
    SUCCEED(snug_preallocate(device, 0));
    SUCCEED(snug_empty_cache(device));
    SUCCEED(snug_check(device));
    SUCCEED(snug_get_stats(device, &stats, sizeof stats));
    printf("GPU %d: %lu wrong words, %lu waits, peak %lu MiB held\n", device, wrong_words,
           stats.waits, stats.peak_held >> 20);
    REQUIRE(wrong_words == 0);
    REQUIRE(!stats.held && !stats.host_held && !stats.mappings && stats.peak_held <= stats.limit);
}

int main(int argc, char **argv) {
    static worker workers[MAX_THREADS];
    pthread_t threads[MAX_THREADS];
    snug_stats stats;
    REQUIRE(argc == 5);
    long thread_count = strtol(argv[3], NULL, 10);
    operations = strtol(argv[4], NULL, 10);
    REQUIRE(thread_count <= MAX_THREADS);
    claim = (__typeof__(claim))dlsym(RTLD_DEFAULT, "simgpu_claim");
    unclaim = (__typeof__(unclaim))dlsym(RTLD_DEFAULT, "simgpu_unclaim");
    SUCCEED(cuInit(0));
    SUCCEED(cuDeviceGetCount(&device_count));
    if (device_count > DEVICES) device_count = DEVICES;
    for (int device = 0; device < device_count; device++) open_device(device, argv[1]);
    SUCCEED(snug_get_stats(0, &stats, sizeof stats));
    largest_block = stats.limit / 10 < 16 << 20 || !claim ? stats.limit / 10 : 16 << 20;

    for (long i = 0; i < thread_count; i++) {
        workers[i].random = strtoull(argv[2], NULL, 10) * MAX_THREADS + (uint64_t)i;
        SUCCEED(pthread_create(&threads[i], NULL, work, &workers[i]));
    }
    for (long i = 0; i < thread_count; i++) SUCCEED(pthread_join(threads[i], NULL));
    for (int device = 0; device < device_count; device++) close_device(device);
    printf("%ld blocks verified, %ld shared, %ld refused\n", allocated, shared, refused);
    REQUIRE(allocated > refused);
    return 0;
}
