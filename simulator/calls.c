/* What every call shares: configuration, the lock, injected failures and violations. */
#include "base/amount.h"
#include "sim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

sim_config config;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool initialised, forked, shut_down;
static bool counting;
static uint64_t violations[SIMGPU_VIOLATIONS], calls;
static _Thread_local uint64_t calls_until_failure;
static _Thread_local CUresult failure;

void sim_lock(void) { pthread_mutex_lock(&mutex); }
void sim_unlock(void) { pthread_mutex_unlock(&mutex); }

void *sim_calloc(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) abort();
    return memory;
}

static uint64_t setting(const char *name, uint64_t fallback, bool is_size) {
    const char *text = getenv(name);
    char *end = NULL;
    if (!text || !*text) return fallback;
    uint64_t value = is_size ? 0 : strtoull(text, &end, 10);
    if (is_size ? amount_parse_size(text, &value) : !*end) return value;
    fprintf(stderr, "simulated GPU: %s=\"%s\" is not %s\n", name, text,
            is_size ? "a size with its unit, such as 12GiB" : "a whole number");
    exit(2);
}

static bool is_set_to(const char *name, const char *word) {
    const char *text = getenv(name);
    return text && !strcmp(text, word);
}

static void configure(void) {
    bool host_backing_lies = is_set_to("SIMGPU_HOST_BACKING", "lies");
    config = (sim_config){
        .device_bytes = setting("SIMGPU_SIZE", 80 * GIB, true),
        .context_bytes = setting("SIMGPU_CONTEXT_SIZE", 0, true),
        .largest_reservation = setting("SIMGPU_LARGEST_RESERVATION", UINT64_MAX, true),
        .lag = setting("SIMGPU_LAG", 200, false),
        .lag_seed = setting("SIMGPU_LAG_SEED", 0, false),
        .deadlock_ms = setting("SIMGPU_DEADLOCK_MS", 30000, false),
        .device_count = (int)min_of(setting("SIMGPU_DEVICES", 1, false), SIMGPU_MAX_DEVICES),
        .driver_version = (int)setting("SIMGPU_DRIVER_VERSION", 13000, false),
        .max_peers = (int)min_of(setting("SIMGPU_MAX_PEERS", 8, false), SIMGPU_MAX_DEVICES),
        .bytes = (bytes_mode)min_of(setting("SIMGPU_BYTES", BYTES_COPIED, false), BYTES_COPIED),
        .process_kind = is_set_to("SIMGPU_PROCESS", "graphics") ? SIMGPU_GRAPHICS
                        : is_set_to("SIMGPU_PROCESS", "mps")    ? SIMGPU_MPS
                                                                : SIMGPU_COMPUTE,
        .integrated = setting("SIMGPU_INTEGRATED", 0, false),
        .page_cache_bytes = setting("SIMGPU_PAGE_CACHE", 0, true),
        .rdma_lies = setting("SIMGPU_RDMA_LIES", 0, false),
        .host_backing_lies = host_backing_lies,
        .virtual_memory = setting("SIMGPU_VIRTUAL_MEMORY", 1, false),
        .host_backing = host_backing_lies || setting("SIMGPU_HOST_BACKING", 1, false),
        .peer_access = setting("SIMGPU_PEER_ACCESS", 1, false)};
}

static void after_fork_in_child(void) { forked = initialised; }

__attribute__((constructor)) static void at_load(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}
__attribute__((destructor)) static void at_unload(void) { shut_down = true; }

static CUresult injected(void) {
    return calls_until_failure && !--calls_until_failure ? failure : CUDA_SUCCESS;
}

void configure_once(void) {
    static pthread_once_t configured = PTHREAD_ONCE_INIT;
    pthread_once(&configured, configure);
}

static void join_card(void) {
    const char *path = getenv("SIMGPU_CARD");
    if (path && *path) card_join(path);
}

static void inject(void) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? (int (*)(void))dlsym(library, "InitializeInjection") : NULL;
    if (initialize) initialize();
}

CUresult cuInit(unsigned flags) {
    DEMAND(!flags);
    CHECK(forked ? CUDA_ERROR_NOT_INITIALIZED : injected());
    configure_once();
    if (!config.device_count) return CUDA_ERROR_NO_DEVICE;
    static pthread_once_t joined = PTHREAD_ONCE_INIT;
    pthread_once(&joined, join_card);
    if (!atomic_exchange(&initialised, true)) inject();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    configure_once();
    *version = config.driver_version;
    return CUDA_SUCCESS;
}

CUresult call_begin(bool may_fail) {
    if (shut_down) return CUDA_ERROR_DEINITIALIZED;
    if (!initialised || forked) return CUDA_ERROR_NOT_INITIALIZED;
    if (may_fail) CHECK(injected());
    sim_lock();
    calls++;
    return CUDA_SUCCESS;
}

void call_end(const CUresult *began) {
    if (*began == CUDA_SUCCESS) sim_unlock();
}

uint64_t simgpu_fail_call(uint64_t nth, CUresult result) {
    uint64_t replaced = calls_until_failure;
    calls_until_failure = nth;
    failure = result;
    return replaced;
}

void violation(simgpu_violation kind, const char *format, ...) {
    violations[kind]++;
    if (counting) return;
    va_list arguments;
    va_start(arguments, format);
    fputs("simulated GPU: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

void simgpu_count_violations(void) { counting = true; }

uint64_t simgpu_violations(simgpu_violation kind) {
    sim_lock();
    uint64_t count = violations[kind];
    sim_unlock();
    return count;
}

void simgpu_read_ledger(int device, simgpu_ledger *ledger) {
    sim_lock();
    *ledger = ledgers[device];
    ledger->calls = calls;
    sim_unlock();
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAMED(code)                                                                                \
    case code: *name = #code; return CUDA_SUCCESS;
    switch (error) {
        NAMED(CUDA_SUCCESS)
        NAMED(CUDA_ERROR_INVALID_VALUE)
        NAMED(CUDA_ERROR_OUT_OF_MEMORY)
        NAMED(CUDA_ERROR_NOT_INITIALIZED)
        NAMED(CUDA_ERROR_DEINITIALIZED)
        NAMED(CUDA_ERROR_NO_DEVICE)
        NAMED(CUDA_ERROR_INVALID_DEVICE)
        NAMED(CUDA_ERROR_INVALID_CONTEXT)
        NAMED(CUDA_ERROR_INVALID_HANDLE)
        NAMED(CUDA_ERROR_NOT_FOUND)
        NAMED(CUDA_ERROR_NOT_READY)
        NAMED(CUDA_ERROR_ILLEGAL_ADDRESS)
        NAMED(CUDA_ERROR_NOT_SUPPORTED)
        NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED)
        NAMED(CUDA_ERROR_TOO_MANY_PEERS)
        NAMED(CUDA_ERROR_LAUNCH_FAILED)
        NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
        NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        NAMED(CUDA_ERROR_CAPTURED_EVENT)
        NAMED(CUDA_ERROR_UNKNOWN)
    default: *name = NULL; return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }
