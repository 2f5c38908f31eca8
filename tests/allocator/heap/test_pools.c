/* Private pools, and sharing with other processes. */
#include "support.h"

#include "snug_framework.h"

#include <unistd.h>

static const snug_pool_id ID = {1, 0};

static char *from_pool(size_t size, CUstream stream) {
    void *ptr;
    OK(snug_pool_alloc(SNUG_ACCOUNT_NONE, &ptr, size, 0, stream, ID, SNUG_POOL_GROW));
    simgpu_claim((CUdeviceptr)ptr, size);
    work_on(ptr, size, stream);
    return ptr;
}

TEST(a_graphs_memory_stays_put_until_its_pool_is_released) {
    CUgraph graph;
    CUgraphExec executable;
    set("SNUG_LIMIT", "256M");
    OK(snug_fence_every_stream(0));
    CUstream captured = new_lasting_stream(), unknown = new_stream();
    give(take(64 * MIB, captured));
    OK(snug_pool_retain(0, ID, NULL));
    OK(snug_pool_begin(0, captured));
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    give(from_pool(100 * MIB, captured));
    OK(snug_empty_cache(0));
    give(from_pool(128 * MIB, captured));
    OK(cuStreamEndCapture(captured, &graph));
    OK(snug_pool_end(0));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));

    give(take(128 * MIB, NULL));
    OK(snug_empty_cache(0));
    assert_int_equal(stats_of(0).held, 128 * MIB);
    OK(cuGraphLaunch(executable, unknown));
    OK(snug_pool_release(0, ID));
    take(256 * MIB, NULL);
    FAILS(snug_pool_release(0, ID), SNUG_ERROR_INVALID_ARGUMENT, "not in use");
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
}

TEST(a_block_can_be_put_back_at_its_address) {
    use_device(0);
    OK(snug_pool_retain(0, ID, NULL));
    char *whole = from_pool(8 * MIB, NULL);
    void *middle = whole + MIB;
    give(whole);
    OK(snug_pool_alloc(SNUG_ACCOUNT_NONE, &middle, MIB, 0, NULL, ID, SNUG_POOL_AT));
    assert_ptr_equal(middle, whole + MIB);
    FAILS(snug_pool_alloc(SNUG_ACCOUNT_NONE, &middle, MIB, 0, NULL, ID, SNUG_POOL_AT),
          SNUG_ERROR_INVALID_POINTER, "no free block");
    assert_int_equal(stats_of(0).live, MIB);
}

static void *source_alloc(void *count, size_t size, void *stream) {
    CUdeviceptr address;
    (void)stream;
    OK(snug_check(0)); /* the lock is free */
    OK(cuMemAlloc(&address, size));
    ++*(int *)count;
    return (void *)address;
}

static void source_free(void *count, void *ptr, size_t size, void *stream) {
    (void)size, (void)stream;
    OK(snug_check(0));
    OK(cuMemFree((CUdeviceptr)ptr));
    --*(int *)count;
}

TEST(a_pools_own_source_is_within_the_limit) {
    int segments = 0;
    void *ptr;
    set("SNUG_LIMIT", "64M");
    give(take(64 * MIB, NULL));
    OK(snug_pool_retain(0, ID, &(snug_pool_source){source_alloc, source_free, &segments}));
    void *blocks[] = {from_pool(100, NULL), from_pool(100, NULL), from_pool(40 * MIB, NULL)};
    assert_int_equal(segments, 2);
    assert_int_equal(
        snug_pool_alloc(SNUG_ACCOUNT_NONE, &ptr, 40 * MIB, 0, NULL, ID, SNUG_POOL_GROW),
        SNUG_ERROR_OUT_OF_MEMORY);
    OK(snug_pool_release(0, ID));
    for (size_t i = 0; i < COUNT(blocks); i++) {
        give(blocks[i]);
        OK(snug_empty_cache(0));
        assert_int_equal(segments, 2 - i);
    }
    assert_int_equal(stats_of(0).held, 0);
    assert_int_equal(ledger_of(0).peak_bytes, 64 * MIB);
}

/* Addresses with nothing behind them, as when an inference engine has put its memory to sleep. */
static void *sleeping_alloc(void *bytes, size_t size, void *stream) {
    CUdeviceptr address;
    (void)stream;
    OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    *(size_t *)bytes += size;
    return (void *)address;
}

static void sleeping_free(void *bytes, void *ptr, size_t size, void *stream) {
    (void)stream;
    OK(cuMemAddressFree((CUdeviceptr)ptr, size));
    *(size_t *)bytes -= size;
}

TEST(without_a_limit_it_may_sleep_or_exceed_the_card_and_packs_medium_blocks) {
    size_t bytes = 0;
    void *ptr;
    set("SIMGPU_SIZE", "1GiB");
    OK(snug_account_set_fraction(SNUG_ACCOUNT_PYTORCH, 0, 1));
    OK(snug_pool_retain(0, ID, &(snug_pool_source){sleeping_alloc, sleeping_free, &bytes}));
    for (int i = 0; i < 800; i++)
        OK(snug_pool_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, 2304 * KIB, 0, NULL, ID, SNUG_POOL_GROW));
    assert_int_equal(bytes, 2000 * MIB);
    OK(snug_pool_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, 2 * GIB, 0, NULL, ID, SNUG_POOL_GROW));
    give(take(GIB, NULL));
    assert_int_equal(stats_of(0).held, bytes + GIB);
}

TEST(emptying_a_pool_returns_only_as_much_as_it_had) {
    give(take(GIB, NULL));
    OK(snug_pool_retain(0, ID, NULL));
    give(from_pool(100 * MIB, NULL));
    uint64_t held = stats_of(0).held;
    OK(snug_pool_release(0, ID));
    OK(snug_pool_empty(0, ID));
    assert_int_equal(stats_of(0).held, held - 100 * MIB);
    uint64_t maps = ledger_of(0).maps;
    take(GIB, NULL);
    assert_int_equal(ledger_of(0).maps, maps);
}

TEST(random_use_of_pools_keeps_every_invariant) {
    void *blocks[32] = {0};
    uint64_t seed = 1;
    set("SNUG_LIMIT", "2G");
    OK(snug_fence_every_stream(0));
    CUstream streams[] = {NULL, new_lasting_stream()};
    OK(snug_pool_retain(0, ID, NULL));
    for (int i = 0; i < 3000; i++) {
        seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
        void **slot = &blocks[seed >> 59];
        if (*slot && seed >> 40 & 1) OK(snug_record_stream(*slot, streams[seed >> 41 & 1]));
        if (*slot) give(*slot);
        size_t size = 1 + (seed >> 8) % (16 * MIB >> (seed >> 44) % 8);
        *slot = seed >> 50 & 1 ? from_pool(size, streams[seed >> 51 & 1])
                               : take(size, streams[seed >> 51 & 1]);
        if (i % 200 == 0) {
            OK(snug_pool_release(0, ID));
            OK(snug_empty_cache(0));
            OK(snug_pool_retain(0, ID, NULL));
        }
        if (i % 10 == 0) OK(snug_check(0));
    }
    for (size_t i = 0; i < COUNT(blocks); i++) give(blocks[i]);
    OK(snug_pool_release(0, ID));
    OK(snug_empty_cache(0));
    assert_int_equal(stats_of(0).held, 0);
}

TEST(a_ticket_opens_its_own_block_and_nothing_else) {
    snug_ticket ticket, forged;
    char text[7] = "";
    void *opened;
    set("SIMGPU_BYTES", "1");
    take(MIB, NULL);
    char *block = take(40 * MIB, NULL);
    OK(cuMemcpyAsync((CUdeviceptr)block + 39 * MIB, (CUdeviceptr) "shared", sizeof text, NULL));
    OK(cuCtxSynchronize());
    OK(snug_share(block, &ticket));
    OK(snug_open_shared(&ticket, 0, &opened));
    OK(cuMemcpyAsync((CUdeviceptr)text, (CUdeviceptr)opened + 39 * MIB, sizeof text, NULL));
    assert_string_equal(text, "shared");
    work_on(opened, 40 * MIB, NULL);
    OK(snug_close_shared(0, opened));
    assert_int_equal(ledger_of(0).mappings, stats_of(0).mappings);

    forged = ticket;
    forged.secret++;
    FAILS(snug_open_shared(&forged, 0, &opened), SNUG_ERROR_INVALID_POINTER, "freed it or ended");
    forged.server++;
    FAILS(snug_open_shared(&forged, 0, &opened), SNUG_ERROR_INVALID_POINTER, "has ended");
    give(block);
    FAILS(snug_open_shared(&ticket, 0, &opened), SNUG_ERROR_INVALID_POINTER, "freed it or ended");
}

static atomic_int pretended_users;

/* Takes the place of the C library's, so that no second account is needed. */
uid_t geteuid(void) { return getuid() + (uid_t)(pretended_users >> (gettid() == getpid()) & 1); }

TEST(each_side_refuses_another_user) {
    enum { EXPORTER = 1, IMPORTER = 2 };
    snug_ticket ticket;
    void *opened;
    OK(snug_share(take(MIB, NULL), &ticket));
    pretended_users = EXPORTER;
    FAILS(snug_open_shared(&ticket, 0, &opened), SNUG_ERROR_INVALID_POINTER, "freed it or ended");
    pretended_users = IMPORTER;
    FAILS(snug_open_shared(&ticket, 0, &opened), SNUG_ERROR_INVALID_POINTER, "same user");
}

RUN_TESTS(CASE(a_graphs_memory_stays_put_until_its_pool_is_released),
          CASE(a_block_can_be_put_back_at_its_address),
          CASE(a_pools_own_source_is_within_the_limit),
          CASE(without_a_limit_it_may_sleep_or_exceed_the_card_and_packs_medium_blocks),
          CASE(emptying_a_pool_returns_only_as_much_as_it_had),
          CASE(random_use_of_pools_keeps_every_invariant),
          CASE(a_ticket_opens_its_own_block_and_nothing_else), CASE(each_side_refuses_another_user))
