/* Fails each driver call and each host allocation of a scenario in turn. */
#include "support.h"

#include "snug_framework.h"

enum { NOT_REACHED = 77 };
typedef enum { DRIVER_ERROR, DRIVER_OUT_OF_MEMORY, HOST_OUT_OF_MEMORY } failure_kind;

static failure_kind kind;
static uint64_t countdown;
static size_t most_worked_on = SIZE_MAX; /* real bytes are slow to write */

static void *failing_calloc(size_t count, size_t size) {
    return kind == HOST_OUT_OF_MEMORY && countdown && !--countdown ? NULL : calloc(count, size);
}

static void arm(void) {
    if (kind != HOST_OUT_OF_MEMORY)
        simgpu_fail_call(countdown,
                         kind == DRIVER_ERROR ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY);
}

static snug_status disarm(snug_status status) {
    if (kind != HOST_OUT_OF_MEMORY) countdown = simgpu_fail_call(0, CUDA_SUCCESS);
    if (status != SNUG_OK) assert_true(!countdown && *snug_last_error());
    return status;
}

/* The call may fail once. The heap must then be intact, and a second try must work. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        arm();                                                                                     \
        if (disarm(call) != SNUG_OK) {                                                             \
            stats_of(0);                                                                           \
            OK(call);                                                                              \
        }                                                                                          \
    } while (0)

typedef struct {
    void *ptr;
    size_t size;
} block;

static block allocate(size_t size, CUstream stream) {
    block block = {.size = size};
    STEP(snug_alloc(&block.ptr, size, 0, stream));
    simgpu_claim((CUdeviceptr)block.ptr, size);
    work_on(block.ptr, min_of(size, most_worked_on), stream);
    return block;
}

static void release(block block) {
    simgpu_unclaim((CUdeviceptr)block.ptr, block.size);
    STEP(snug_free(block.ptr));
}

static int conclude(void) {
    STEP(snug_preallocate(0, 0));
    STEP(snug_empty_cache(0));
    simgpu_ledger ledger = ledger_of(0);
    assert_int_equal(stats_of(0).held + ledger.bytes + ledger.handles + ledger.mappings, 0);
    assert_in_range(ledger.peak_bytes, 1, 16 * MIB);
    assert_int_equal(ledger.address_space, stats_of(0).address_space + stats_of(1).address_space);
    return countdown ? NOT_REACHED : 0;
}

static int use_streams(void *unused) {
    (void)unused;
    libc.calloc = failing_calloc;
    CUstream transient = new_stream(), lasting = new_stream();
    STEP(snug_vouch_for_stream(0, lasting));
    block small = allocate(100, NULL), first = allocate(4 * MIB, NULL),
          pin = allocate(2 * MIB, NULL);
    release(first);
    block moved = allocate(8 * MIB, NULL);
    STEP(snug_enable_peer_access(0, 1));
    STEP(snug_record_stream(moved.ptr, transient));
    release(moved);
    release(allocate(4 * MIB, NULL));
    release(allocate(6 * MIB, transient));
    release(allocate(10 * MIB, lasting));
    STEP(snug_trim(0, 0));
    release(small);
    release(pin);
    STEP(snug_trim(0, 0));
    return conclude();
}

/* use_streams covers the failures of a device's start. */
static void start_unarmed(void) {
    give(take(1, NULL));
    OK(snug_check(1));
    libc.calloc = failing_calloc;
}

/* A user's allocator is outside snug, so its own calls do not fail. */
static void *users_alloc(void *context, size_t size, void *stream) {
    CUdeviceptr address = 0;
    (void)context, (void)stream;
    disarm(SNUG_OK);
    OK(cuMemAlloc(&address, size));
    arm();
    return (void *)address;
}

static void users_free(void *context, void *ptr, size_t size, void *stream) {
    (void)context, (void)size, (void)stream;
    disarm(SNUG_OK);
    OK(cuMemFree((CUdeviceptr)ptr));
    arm();
}

static block allocate_in(snug_pool_id id, size_t size) {
    block block = {.size = size};
    STEP(snug_pool_alloc(SNUG_ACCOUNT_NONE, &block.ptr, size, 0, NULL, id, SNUG_POOL_GROW));
    simgpu_claim((CUdeviceptr)block.ptr, size);
    work_on(block.ptr, min_of(size, most_worked_on), NULL);
    return block;
}

static int use_pools_and_sharing(void *unused) {
    const snug_pool_id own = {1, 0}, users = {2, 0};
    snug_ticket ticket;
    void *opened;
    (void)unused;
    start_unarmed();
    release(allocate(6 * MIB, NULL));
    STEP(snug_pool_retain(0, own, NULL));
    STEP(snug_pool_retain(0, users, &(snug_pool_source){users_alloc, users_free, NULL}));
    STEP(snug_pool_begin(0, NULL));
    release(allocate_in(own, 4 * MIB));
    block pooled = allocate_in(own, 10 * MIB);
    STEP(snug_pool_end(0));
    release(allocate_in(users, 100));
    STEP(snug_share(pooled.ptr, &ticket));
    STEP(snug_open_shared(&ticket, 0, &opened));
    STEP(snug_close_shared(0, opened));
    release(pooled);
    STEP(snug_pool_release(0, users));
    STEP(snug_pool_empty(0, users));
    STEP(snug_pool_release(0, own));
    release(allocate(16 * MIB, NULL));
    return conclude();
}

static void assert_holds(block block, unsigned char value) {
    unsigned char ends[2];
    OK(cuMemcpyDtoH(&ends[0], (CUdeviceptr)block.ptr, 1));
    OK(cuMemcpyDtoH(&ends[1], (CUdeviceptr)block.ptr + block.size - 1, 1));
    assert_true(ends[0] == value && ends[1] == value);
}

static int pause_and_resume(void *unused) {
    block blocks[4];
    (void)unused;
    start_unarmed();
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = allocate(i ? 7 * MIB / 2 : 100, NULL);
        OK(cuMemsetD8Async((CUdeviceptr)blocks[i].ptr, (unsigned char)(7 + i), blocks[i].size,
                           NULL));
        simgpu_unclaim((CUdeviceptr)blocks[i].ptr, 1);
    }
    STEP(snug_pause(NULL));
    assert_int_equal(ledger_of(0).bytes, 0);
    STEP(snug_free(blocks[2].ptr));
    STEP(snug_resume());
    for (size_t i = 0; i < COUNT(blocks); i++) {
        if (i == 2) continue;
        assert_holds(blocks[i], (unsigned char)(7 + i));
        STEP(snug_free(blocks[i].ptr));
    }
    STEP(snug_release_pause_buffers());
    return conclude();
}

static void sweep(int (*scenario)(void *)) {
    set("SIMGPU_DEVICES", "2");
    set("SNUG_LIMIT", "16M");
    set("CMOCKA_TEST_ABORT", "1");
    for (kind = DRIVER_ERROR; kind <= HOST_OUT_OF_MEMORY; kind++) {
        int outcome = 0;
        for (countdown = 1; (outcome = in_child(scenario, NULL)) == 0;) countdown++;
        if (outcome != NOT_REACHED)
            fail_msg("failure %lu of kind %d was not survived", countdown, kind);
        assert_true(countdown > 15);
    }
}

TEST(with_aliasing) {
    set("SNUG_PREALLOCATE", "0:2M");
    sweep(use_streams);
}

TEST(without_aliasing) {
    set("SNUG_ALIASING", "off");
    sweep(use_streams);
}

TEST(on_segments) {
    set("SIMGPU_VIRTUAL_MEMORY", "0");
    sweep(use_streams);
}

TEST(with_pools_and_sharing) {
    set("SIMGPU_BYTES", "1");
    most_worked_on = 4 * KIB;
    sweep(use_pools_and_sharing);
}

TEST(through_a_pause) {
    set("SIMGPU_BYTES", "1");
    most_worked_on = 4 * KIB;
    sweep(pause_and_resume);
}

RUN_TESTS(CASE(with_pools_and_sharing), CASE(through_a_pause), CASE(with_aliasing),
          CASE(without_aliasing), CASE(on_segments))
