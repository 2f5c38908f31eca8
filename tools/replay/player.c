#include "player.h"

#include "snug_framework.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WARM_PASSES = 2, TIMED_PASSES = 5 };

#define DRIVER_CALLS(X)                                                                            \
    X(cuInit)                                                                                      \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxSetCurrent)                                                                             \
    X(cuMemGetInfo)                                                                                \
    X(cuStreamCreate) X(cuMemsetD8Async) X(simgpu_read_ledger) X(simgpu_claim) X(simgpu_unclaim)
#define LIBRARY_CALLS(X)                                                                           \
    X(snug_alloc)                                                                                  \
    X(snug_free)                                                                                   \
    X(snug_free_async)                                                                             \
    X(snug_pool_retain)                                                                            \
    X(snug_pool_alloc)                                                                             \
    X(snug_trim) X(snug_last_error) X(snug_vouch_for_stream) X(snug_set_limit) X(snug_get_stats)
#define MEMBER(name) __typeof__(name) *(name);
#define QUOTE(name) #name
#define LOAD(name) call.name = (__typeof__(call.name))dlsym(library, QUOTE(name));

static struct {
    DRIVER_CALLS(MEMBER)
    LIBRARY_CALLS(MEMBER)
} call;
static const snug_pool_id POOL = {0, 1};
static CUstream streams[TRACE_MAX_STREAMS];
static play_result *result; /* shared with the parent */

static _Noreturn void stop(snug_status status, const char *message) {
    result->status = status;
    snprintf(result->message, sizeof result->message, "%s", message);
    _exit(0);
}

static void must(snug_status status) {
    if (status != SNUG_OK) stop(status, call.snug_last_error());
}

static void open_device(const trace *trace, const play_settings *settings) {
    char size[32];
    snprintf(size, sizeof size, "%" PRIu64 "B",
             settings->capacity ? settings->capacity : 256 * GIB);
    setenv("SIMGPU_SIZE", size, settings->capacity != 0);
    unsetenv("SIMGPU_CARD"); /* replays that run side by side must not take each other's memory */
    void *library = dlopen(settings->simulator ? settings->simulator : "libcuda.so.1", RTLD_NOW);
    if (!library) stop(SNUG_ERROR_NO_DRIVER, dlerror());
    DRIVER_CALLS(LOAD)
    CUcontext context;
    if (!call.cuInit || call.cuInit(0)) stop(SNUG_ERROR_NO_DRIVER, "the NVIDIA driver sees no GPU");
    CUresult failed = call.cuDeviceGetName(result->device, sizeof result->device, 0) ?: call.cuDeviceTotalMem(&result->device_bytes, 0)
                          ?: call.cuDevicePrimaryCtxRetain(&context, 0) ?: call.cuCtxSetCurrent(context);
    for (size_t i = 1; i < trace->streams && !failed; i++)
        failed = call.cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING);
    if (failed) stop(SNUG_ERROR_DRIVER, "GPU 0 could not be opened");
    result->simulated = call.simgpu_read_ledger;
}

static snug_status alloc_in_pool(void **ptr, size_t size, int device, void *stream) {
    return call.snug_pool_alloc(SNUG_ACCOUNT_NONE, ptr, size, device, stream, POOL, SNUG_POOL_GROW);
}

static void open_allocator(const trace *trace, const play_settings *settings) {
    void *library = dlopen(settings->library, RTLD_NOW);
    if (!library) stop(SNUG_ERROR_INVALID_ARGUMENT, dlerror());
    LIBRARY_CALLS(LOAD)
    if (settings->capacity && !result->simulated) must(call.snug_set_limit(0, settings->capacity));
    for (size_t i = 0; i < trace->streams; i++) {
        /* A peer that knows no streams is safe only if all work is on one. */
        if (call.snug_vouch_for_stream)
            must(call.snug_vouch_for_stream(0, streams[i]));
        else
            streams[i] = NULL;
    }
    if (!settings->pooled) return;
    must(call.snug_pool_retain(0, POOL, NULL));
    call.snug_alloc = alloc_in_pool;
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static snug_status apply(const event *event, void **blocks) {
    if (event->kind == EVENT_ALLOC)
        return call.snug_alloc(&blocks[event->slot], event->size, 0, streams[event->stream]);
    if (event->kind == EVENT_STEP) return SNUG_OK;
    void *block = blocks[event->slot];
    blocks[event->slot] = NULL;
    return call.snug_free ? call.snug_free(block)
                          : call.snug_free_async(block, streams[event->stream]);
}

/* Work on a block at its birth and at its death is what lets the simulator check the heap. Work on
 * its first byte keeps the device just as far behind, and is much quicker to simulate. */
static void work_on(const event *event, void *block, bool whole) {
    if (!block) return;
    if (whole)
        (event->kind == EVENT_ALLOC ? call.simgpu_claim : call.simgpu_unclaim)((CUdeviceptr)block,
                                                                               event->size);
    if (call.cuMemsetD8Async((CUdeviceptr)block, 0, whole ? event->size : 1,
                             streams[event->stream]))
        stop(SNUG_ERROR_DRIVER, "work on a block failed");
}

static void note_ledger(uint64_t step) {
    uint64_t before = result->ledger.maps + result->ledger.unmaps;
    call.simgpu_read_ledger(0, &result->ledger);
    if (result->ledger.maps + result->ledger.unmaps > before) result->last_map_step = step;
    result->peak_held = result->ledger.peak_bytes;
}

static uint64_t free_on_device(void) {
    size_t free_bytes = 0, total;
    call.cuMemGetInfo(&free_bytes, &total);
    return free_bytes;
}

/* `free_at_start` is what the device had before the first block. */
static snug_status empty_cache(const trace *trace, uint64_t free_at_start) {
    snug_status status = call.snug_trim(0, 0);
    result->kept_bytes += minus_or_zero(free_at_start, free_on_device()) / trace->steps;
    return status;
}

static void play_checked(const trace *trace, void **blocks, const play_settings *settings) {
    bool whole = call.snug_get_stats && !settings->searching; /* peers are not checked */
    uint64_t step = 1, free_at_start = free_on_device();
    for (const event *event = trace->events; event < trace->events + trace->count; event++) {
        result->failed_line = event->line;
        if (event->kind == EVENT_FREE) work_on(event, blocks[event->slot], whole);
        snug_status status = apply(event, blocks);
        if (settings->empties && event->kind == EVENT_STEP)
            status = empty_cache(trace, free_at_start);
        if (event->kind == EVENT_STEP || status != SNUG_OK) note_ledger(step++);
        must(status);
        if (event->kind == EVENT_ALLOC) work_on(event, blocks[event->slot], whole);
    }
    note_ledger(step);
}

static uint64_t play_plain(const trace *trace, void **blocks, bool empties) {
    uint64_t free_at_start = free_on_device();
    uint64_t start = now_ns();
    for (const event *event = trace->events; event < trace->events + trace->count; event++) {
        snug_status status = apply(event, blocks);
        if (empties && event->kind == EVENT_STEP) status = empty_cache(trace, free_at_start);
        if (status != SNUG_OK) result->failed_line = event->line;
        must(status);
    }
    for (size_t i = 0; i < trace->slots; i++)
        must(apply(&(event){.kind = EVENT_FREE, .slot = (uint32_t)i}, blocks));
    return now_ns() - start;
}

static void *do_nothing(void *argument) { return argument; }

static void play_timed(const trace *trace, void **blocks) {
    /* The C library's locks skip their atomic operations until there has been a second thread. */
    pthread_t thread;
    if (pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL)) abort();
    for (int pass = 0; pass < WARM_PASSES; pass++)
        result->elapsed_ns = play_plain(trace, blocks, false);
    for (int pass = 0; pass < TIMED_PASSES; pass++)
        result->elapsed_ns = min_of(result->elapsed_ns, play_plain(trace, blocks, false));
}

static _Noreturn void play_in_child(const trace *trace, const play_settings *settings) {
    void **blocks = calloc(trace->slots, sizeof *blocks);
    if (!blocks) stop(SNUG_ERROR_HOST_MEMORY, "the host has too little memory for this trace");
    open_device(trace, settings);
    open_allocator(trace, settings);
    if (settings->timed) {
        play_timed(trace, blocks);
    } else if (result->simulated) {
        play_checked(trace, blocks, settings);
    } else {
        snug_stats stats = {0};
        result->elapsed_ns = play_plain(trace, blocks, settings->empties);
        if (call.snug_get_stats) must(call.snug_get_stats(0, &stats, sizeof stats));
        result->peak_held = stats.peak_held;
    }
    stop(SNUG_OK, "");
}

play_result play(const trace *trace, const play_settings *settings) {
    play_result outcome = {.status = SNUG_ERROR_DRIVER, .message = "the replay crashed"};
    result = mmap(NULL, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (result == MAP_FAILED) return outcome;
    *result = outcome;
    /* Some peers take a second to load, so children inherit it. They report any failure. */
    dlopen(settings->library, RTLD_NOW);
    pid_t child = fork();
    if (child == 0) play_in_child(trace, settings);
    if (child > 0) waitpid(child, NULL, 0);
    outcome = *result;
    munmap(result, sizeof *result);
    return outcome;
}
