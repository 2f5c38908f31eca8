/* Whose an allocation is. The driver's calls name only a pool, which all allocators of a device
 * share, and a stream. An allocator sets the pool's threshold when it is created, and TensorFlow
 * creates a logical device's streams before the next one's allocator, so order tells them apart. */
#include "hooks.h"

#include <pthread.h>

enum { MAX_ALLOCATORS = 1024, MAX_STREAMS = 4096 };

typedef struct {
    CUstream stream;
    snug_account framework;
    const snug_framework_allocator
        *allocator; /* the framework's latest when the stream was created */
} framework_stream;

route routes[MAX_ROUTES];
atomic_int route_count;
atomic_bool serving;

static _Atomic(CUmemoryPool) pools[MAX_DEVICES];

/* The lock guards the rest. It is taken before snug's, never after. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static snug_account creating;
static const snug_framework_allocator *newest_allocator;
static snug_framework_allocator allocators[MAX_ALLOCATORS];
static framework_stream streams[MAX_STREAMS];
static size_t allocator_count, stream_count;
static struct {
    snug_account latest_framework;
    int logical_devices;
    uint64_t preallocation;
    bool used;
} devices[MAX_DEVICES];

static void unlock(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}
#define LOCKED const int locked __attribute__((cleanup(unlock), unused)) = pthread_mutex_lock(&lock)

/* The lock's holder may not exist in a forked child. */
static void renew_lock(void) { pthread_mutex_init(&lock, NULL); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, renew_lock);
}

void snug_shim_begin(snug_account framework) {
    LOCKED;
    creating = framework;
    newest_allocator = NULL;
}

void snug_shim_end(void) { snug_shim_begin(SNUG_ACCOUNT_NONE); }

const snug_framework_allocator *snug_shim_allocator(size_t index) {
    LOCKED;
    return index < allocator_count ? &allocators[index] : NULL;
}

int allocators_device_of(CUmemoryPool pool) {
    for (int device = 0; pool && serving && device < MAX_DEVICES; device++)
        if (pools[device] == pool) return device;
    return -1;
}

void allocators_note_pool(CUmemoryPool pool, int device) {
    LOCKED;
    if (!creating || device >= MAX_DEVICES) return;
    devices[device].latest_framework = creating;
    pools[device] = pool;
    serving = true;
}

static snug_account next_account(int device) {
    int earlier = creating == SNUG_ACCOUNT_TENSORFLOW ? devices[device].logical_devices++ : 0;
    if (!earlier) return creating;
    int account = SNUG_ACCOUNT_FURTHER + earlier - 1;
    return account < SNUG_ACCOUNTS ? (snug_account)account : SNUG_ACCOUNT_NONE;
}

void allocators_note_threshold(int device, uint64_t threshold) {
    LOCKED;
    if (!creating || allocator_count == MAX_ALLOCATORS) return;
    allocators[allocator_count] =
        (snug_framework_allocator){creating, next_account(device), device, threshold};
    newest_allocator = &allocators[allocator_count++];
}

void allocators_note_stream(CUstream stream) {
    LOCKED;
    if (creating && stream_count < MAX_STREAMS)
        streams[stream_count++] = (framework_stream){stream, creating, newest_allocator};
}

static framework_stream *find_stream(CUstream stream) {
    for (size_t i = 0; i < stream_count; i++)
        if (streams[i].stream == stream) return &streams[i];
    return NULL;
}

static bool has_route(CUstream stream) {
    for (int i = 0; i < route_count; i++)
        if (routes[i].stream == stream) return true;
    return false;
}

bool allocators_forget_stream(CUstream stream) {
    LOCKED;
    if (has_route(stream)) return false;
    framework_stream *known = find_stream(stream);
    if (known) *known = streams[--stream_count];
    return true;
}

static snug_status preallocate(int device) {
    snug_stats stats;
    if (!devices[device].preallocation) return SNUG_OK;
    snug_status status = snug_get_stats(device, &stats, sizeof stats);
    uint64_t bytes = min_of(devices[device].preallocation, stats.limit);
    return status == SNUG_OK && bytes > stats.preallocated ? snug_preallocate(device, bytes)
                                                           : status;
}

void snug_shim_preallocate(int device, size_t bytes) {
    LOCKED;
    devices[device].preallocation += bytes;
    if (devices[device].used) (void)blocks_result(preallocate(device));
}

snug_status allocators_prepare(CUmemoryPool pool, int device, CUstream stream,
                               snug_account *account) {
    LOCKED;
    const framework_stream *known = find_stream(stream);
    *account = !known ? devices[device].latest_framework
               : known->allocator && known->allocator->device == device ? known->allocator->account
                                                                        : known->framework;
    snug_status status = devices[device].used ? SNUG_OK : preallocate(device);
    if (status != SNUG_OK) return status;
    devices[device].used = true;
    if (!known || has_route(stream) || route_count == MAX_ROUTES) return SNUG_OK;
    status = snug_vouch_for_stream(device, stream);
    if (status != SNUG_OK) return status;
    routes[route_count] = (route){stream, pool, *account, device};
    route_count++;
    return SNUG_OK;
}
