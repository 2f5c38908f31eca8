/* Moving saved blocks, with a framework that is a table of pointers. */
#include "support.h"

#include "snug_moves.h"

#include <unistd.h>

enum { BLOCKS = 16, BLOCK_BYTES = 8 << 20, QUARTER = BLOCK_BYTES / 4 };

typedef struct {
    char *ptr;
    snug_saved *saved;
    bool is_held; /* by the program */
} tensor;

static bool on_shortage(int device, size_t size, bool has_failed) {
    static bool has_begun;
    if (!has_begun) has_begun = snug_moves_begin(device);
    return snug_moves_make_room(device, size, has_failed);
}

static bool seal(void *owner) { return !((tensor *)owner)->is_held; }

static bool repoint(void *owner, void *block) {
    if (!seal(owner)) return false;
    OK(snug_free(((tensor *)owner)->ptr));
    ((tensor *)owner)->ptr = block;
    return true;
}

static char *allocate(size_t size) {
    void *ptr;
    OK(snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, size, 0, NULL));
    return ptr;
}

static bool is_on_host(const void *ptr) {
    snug_range block;
    OK(snug_describe(ptr, &block));
    return block.on_host;
}

/* The device has room for half of the blocks, and has been found full. */
static void start_overflowing(const char *overflow) {
    static const snug_mover mover = {on_shortage, seal, repoint};
    set("SNUG_LIMIT", "66MiB");
    set("SNUG_OVERFLOW", overflow);
    set("SIMGPU_LAG", "100000");
    snug_set_mover(&mover);
    char *most = allocate(64 * MIB), *spilled = allocate(BLOCK_BYTES);
    OK(snug_free(most));
    OK(snug_free(spilled));
    use_device(0);
}

static void save(tensor *tensor, size_t size) {
    *tensor = (__typeof__(*tensor)){.ptr = allocate(size)};
    work_on(tensor->ptr, size, NULL);
    snug_saved_note(0, tensor->ptr, tensor, false, &tensor->saved);
    snug_moves_forward(0);
}

static void drop(tensor *tensor) {
    OK(snug_free(tensor->ptr));
    if (tensor->saved) snug_saved_forget(tensor->saved);
}

/* Gives how many blocks were on the host when they were used. */
static int step(size_t size) {
    tensor tensors[BLOCKS];
    int on_host = 0;
    for (int i = 0; i < BLOCKS; i++) save(&tensors[i], size);
    for (int i = BLOCKS; i--;) {
        snug_moves_backward(0, &tensors[i].saved, tensors[i].saved != NULL);
        on_host += is_on_host(tensors[i].ptr);
        work_on(tensors[i].ptr, size, NULL);
        drop(&tensors[i]);
    }
    OK(snug_check(0));
    return on_host;
}

TEST(the_excess_moves_and_is_back_in_time) {
    start_overflowing("1G");
    for (int i = 0; i < 4; i++) {
        uint64_t before = snug_moved_bytes(0);
        assert_int_equal(step(BLOCK_BYTES), 0);
        assert_in_range(snug_moved_bytes(0) - before, 64 * MIB, 72 * MIB);
    }
    uint64_t copied = stats_of(0).host_allocated;
    for (int i = 0; i < 4; i++) step(BLOCK_BYTES / 4);
    assert_int_equal(stats_of(0).host_allocated, copied);
    assert_true(snug_moves_are_over(0));
    assert_int_equal(stats_of(0).live + stats_of(0).host_live, 0);
}

TEST(copies_stay_within_the_hosts_share) {
    start_overflowing("80MiB");
    for (int i = 0; i < 3; i++) step(BLOCK_BYTES);
    assert_in_range(ledger_of(SIMGPU_HOST).peak_bytes, 64 * MIB, 80 * MIB);
}

TEST(a_trace_holds_no_copies) {
    char path[] = "/tmp/snug-moves-XXXXXX";
    OK(close(mkstemp(path)));
    set("SNUG_TRACE", path);
    start_overflowing("1G");
    OK(unlink(path));
    assert_int_equal(step(BLOCK_BYTES), BLOCKS / 2);
    assert_int_equal(snug_moved_bytes(0), 0);
}

TEST(blocks_that_may_be_in_use_stay) {
    tensor before_capture, held, recorded, movable;
    start_overflowing("1G");
    save(&before_capture, BLOCK_BYTES);
    OK(snug_pool_begin(0, NULL));
    assert_false(snug_moves_make_room(0, 64 * MIB, true));
    OK(snug_pool_end(0));
    save(&held, BLOCK_BYTES);
    save(&recorded, BLOCK_BYTES);
    save(&movable, BLOCK_BYTES);
    held.is_held = true;
    OK(snug_record_stream(recorded.ptr, new_stream()));
    assert_true(snug_moves_make_room(0, 64 * MIB, false));
    assert_true(is_on_host(movable.ptr));
    assert_int_equal(snug_moved_bytes(0), BLOCK_BYTES);

    held.is_held = false;
    snug_moves_note_stream(0, new_stream(), false);
    assert_false(snug_moves_make_room(0, 64 * MIB, false));
}

/* The simulator aborts if the memory is reused under the copy. */
TEST(a_block_may_be_freed_while_it_is_being_copied) {
    tensor tensors[4];
    start_overflowing("1G");
    step(BLOCK_BYTES);
    for (size_t i = 0; i < COUNT(tensors); i++) save(&tensors[i], BLOCK_BYTES);
    assert_int_equal(stats_of(0).host_live, COUNT(tensors) * BLOCK_BYTES);
    for (size_t i = 0; i < COUNT(tensors); i++) OK(snug_free(tensors[i].ptr));
    char *all = allocate(56 * MIB);
    work_on(all, 56 * MIB, NULL);
    for (size_t i = 0; i < COUNT(tensors); i++) snug_saved_forget(tensors[i].saved);
    assert_int_equal(stats_of(0).host_live, 0);
}

/* ---- Each wait is needed ---- */

static CUresult (*real_wait)(CUstream, CUevent, unsigned);
static int waits, dropped_wait;

static CUresult wait_unless_dropped(CUstream stream, CUevent event, unsigned flags) {
    return ++waits == dropped_wait ? CUDA_SUCCESS : real_wait(stream, event, flags);
}

static void work_on_quarters(const tensor *tensor, const CUstream *streams, int count) {
    for (int i = 0; i < count; i++) work_on(tensor->ptr + (size_t)i * QUARTER, QUARTER, streams[i]);
}

/* Streams work on a block before it leaves, while it is away and once it is back, and new ones
 * join. Gives 0 if there was a race. */
static int waits_of_a_safe_trip(void *unused __attribute__((unused))) {
    tensor tensor;
    start_overflowing("1G");
    CUstream streams[] = {NULL, new_stream(), new_stream(), new_stream()};
    snug_moves_note_stream(0, streams[1], true);
    save(&tensor, BLOCK_BYTES);
    OK(cuCtxSynchronize());
    simgpu_count_violations();
    real_wait = driver.cuStreamWaitEvent;
    driver.cuStreamWaitEvent = wait_unless_dropped;

    work_on_quarters(&tensor, streams, 2);
    assert_true(snug_moves_make_room(0, 64 * MIB, false));
    snug_moves_note_stream(0, streams[2], true);
    work_on_quarters(&tensor, streams, 3);
    snug_moves_backward(0, &tensor.saved, 1);
    assert_false(is_on_host(tensor.ptr));
    snug_moves_note_stream(0, streams[3], true);
    work_on_quarters(&tensor, streams, 4);
    return simgpu_violations(SIMGPU_UNFENCED_STREAM) ? 0 : waits;
}

TEST(dropping_any_wait_is_a_race) {
    /* Two streams before and after the copy out, one that joins, and three around the copy back.
     * The last to join waits for both copies, of which the second is behind the first. */
    enum { ALL_WAITS = 2 + 2 + 1 + 3 + 3 + 2, IMPLIED_WAIT = ALL_WAITS - 1 };
    assert_int_equal(in_child(waits_of_a_safe_trip, NULL), ALL_WAITS);
    for (dropped_wait = 1; dropped_wait <= ALL_WAITS; dropped_wait++)
        if (dropped_wait != IMPLIED_WAIT) assert_int_equal(in_child(waits_of_a_safe_trip, NULL), 0);
}

RUN_TESTS(CASE(the_excess_moves_and_is_back_in_time), CASE(copies_stay_within_the_hosts_share),
          CASE(a_trace_holds_no_copies), CASE(blocks_that_may_be_in_use_stay),
          CASE(a_block_may_be_freed_while_it_is_being_copied), CASE(dropping_any_wait_is_a_race))
