/* Fails each driver call and each host allocation of one scenario in turn. */
#include "support.h"

enum { NOT_REACHED = 77 };
typedef enum { DRIVER_ERROR, DRIVER_OUT_OF_MEMORY, HOST_OUT_OF_MEMORY } failure_kind;

static failure_kind kind;
static uint64_t countdown;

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
    work_on(block.ptr, size, stream);
    return block;
}

static void release(block block) {
    simgpu_unclaim((CUdeviceptr)block.ptr, block.size);
    STEP(snug_free(block.ptr));
}

static int scenario(void *unused) {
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
    STEP(snug_preallocate(0, 0));
    STEP(snug_trim(0, 0));
    simgpu_ledger ledger = ledger_of(0);
    assert_int_equal(stats_of(0).held + ledger.bytes + ledger.handles + ledger.mappings, 0);
    assert_in_range(ledger.peak_bytes, 1, 16 * MIB);
    assert_int_equal(ledger.address_space, stats_of(0).address_space + stats_of(1).address_space);
    return countdown ? NOT_REACHED : 0;
}

static void sweep(void) {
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
    sweep();
}

TEST(without_aliasing) {
    set("SNUG_ALIASING", "off");
    sweep();
}

TEST(on_segments) {
    set("SIMGPU_VIRTUAL_MEMORY", "0");
    sweep();
}

RUN_TESTS(CASE(with_aliasing), CASE(without_aliasing), CASE(on_segments))
