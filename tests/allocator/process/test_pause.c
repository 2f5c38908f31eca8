/* Live memory leaves the card and comes back. test_failures.c fails each call within both. */
#include "support.h"

#include "platform/host_memory.h"
#include "snug_framework.h"

static void *filled(size_t size, int device, unsigned char value) {
    void *ptr;
    OK(snug_alloc(&ptr, size, device, NULL));
    use_device(device);
    OK(cuMemsetD8Async((CUdeviceptr)ptr, value, size, NULL));
    return ptr;
}

static void assert_holds(void *ptr, size_t size, unsigned char value) {
    unsigned char *bytes = malloc(size);
    OK(cuMemcpyDtoH(bytes, (CUdeviceptr)ptr, size));
    assert_true(bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1));
    free(bytes);
}

static void with_real_bytes(void) {
    set("SIMGPU_BYTES", "1");
    set("SIMGPU_SIZE", "8GiB");
    set("SIMGPU_DEVICES", "2");
}

TEST(blocks_of_all_devices_come_back_at_their_addresses) {
    const size_t sizes[] = {1, 300 * KIB, 3 * MIB, 7 * MIB + 5, 11 * MIB + 1, 70 * MIB, 13 * MIB};
    void *blocks[COUNT(sizes)], *ptr;
    snug_pause_result result;
    uint64_t live = 0;
    with_real_bytes();
    for (size_t i = 0; i < COUNT(sizes); i++) {
        blocks[i] = filled(sizes[i], (int)i % 2, (unsigned char)(i + 1));
        live += round_up(sizes[i], SNUG_ALIGNMENT);
    }
    for (int round = 0; round < 2; round++) {
        uint64_t held = stats_of(0).held + stats_of(1).held;
        OK(snug_pause(&result));
        assert_true(result.saved == live && result.returned == held && !result.stayed);
        assert_int_equal(ledger_of(0).bytes + ledger_of(1).bytes + stats_of(0).held, 0);
        OK(snug_pause(NULL));
        FAILS(snug_alloc(&ptr, 1, 0, NULL), SNUG_ERROR_PAUSED, "resume");
        OK(snug_resume());
        OK(snug_resume());
        for (size_t i = 0; i < COUNT(sizes); i++) {
            use_device((int)i % 2);
            assert_holds(blocks[i], sizes[i], (unsigned char)(i + 1));
        }
    }
    OK(snug_release_pause_buffers());
}

TEST(a_stray_kernel_faults) {
    with_real_bytes();
    void *block = filled(MIB, 0, 1);
    OK(snug_pause(NULL));
    simgpu_count_violations();
    assert_int_equal(cuMemsetD8Async((CUdeviceptr)block, 2, MIB, NULL), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(resuming_frees_what_survivors_had_stranded) {
    void *blocks[60];
    set("SIMGPU_BYTES", "1");
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = filled(2 * MIB, 0, (unsigned char)i);
    for (size_t i = 0; i < COUNT(blocks); i++)
        if (i % 5) OK(snug_free(blocks[i]));
    OK(snug_trim(0, 0));
    assert_int_equal(stats_of(0).held, 120 * MIB);
    OK(snug_pause(NULL));
    OK(snug_resume());
    assert_int_equal(stats_of(0).held + ledger_of(0).bytes, 2 * 24 * MIB);
    for (size_t i = 0; i < COUNT(blocks); i += 5)
        assert_holds(blocks[i], 2 * MIB, (unsigned char)i);
}

TEST(a_discardable_block_is_not_saved_and_its_successor_is) {
    snug_pause_result result;
    with_real_bytes();
    void *kept = filled(100 * KIB, 0, 1), *cache = filled(100 * KIB, 0, 2);
    FAILS(snug_set_discardable(cache, 50 * KIB, true), SNUG_ERROR_INVALID_ARGUMENT, "whole block");
    OK(snug_set_discardable(cache, 100 * KIB, true));
    OK(snug_pause(&result));
    OK(snug_resume());
    assert_int_equal(result.saved, 100 * KIB);
    assert_holds(kept, 100 * KIB, 1);
    assert_holds(cache, 100 * KIB, 0);
    OK(snug_free(cache));
    assert_ptr_equal(filled(100 * KIB, 0, 3), cache);
    OK(snug_pause(NULL));
    OK(snug_resume());
    assert_holds(cache, 100 * KIB, 3);
}

TEST(a_graph_finds_its_pool_again) {
    const snug_pool_id id = {1, 0};
    CUgraph graph;
    CUgraphExec executable;
    void *temporary;
    with_real_bytes();
    CUstream stream = new_lasting_stream();
    void *output = filled(MIB, 0, 0);
    OK(snug_pool_retain(0, id, NULL));
    OK(snug_pool_begin(0, stream));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(snug_pool_alloc(SNUG_ACCOUNT_NONE, &temporary, 30 * MIB, 0, stream, id, SNUG_POOL_GROW));
    OK(cuMemsetD8Async((CUdeviceptr)temporary, 9, 30 * MIB, stream));
    OK(cuMemcpyAsync((CUdeviceptr)output, (CUdeviceptr)temporary + 29 * MIB, MIB, stream));
    OK(snug_free(temporary));
    FAILS(snug_pause(NULL), SNUG_ERROR_CAPTURE, "capturing");
    OK(cuStreamEndCapture(stream, &graph));
    OK(snug_pool_end(0));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(snug_pause(NULL));
    assert_int_equal(ledger_of(0).bytes, 0);
    OK(snug_resume());
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    assert_holds(output, MIB, 9);
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
}

TEST(shared_and_plain_memory_stay) {
    snug_ticket ticket;
    snug_pause_result result;
    with_real_bytes();
    void *shared = filled(40 * MIB, 0, 1), *own = filled(60 * MIB, 0, 2);
    OK(snug_share(shared, &ticket));
    OK(snug_prefer_plain_memory("a test asks for it"));
    void *plain = filled(10 * MIB, 0, 3);
    OK(snug_pause(&result));
    assert_true(result.saved == 60 * MIB && result.stayed == 50 * MIB);
    assert_holds(shared, 40 * MIB, 1);
    assert_holds(plain, 10 * MIB, 3);
    FAILS(snug_share(own, &ticket), SNUG_ERROR_PAUSED, "while it is paused");
}

TEST(without_room_on_the_host_or_the_card_nothing_is_lost) {
    CUdeviceptr neighbour;
    with_real_bytes();
    set("SIMGPU_SIZE", "128MiB");
    void *block = filled(100 * MIB, 0, 5);
    host_memory_root = "/nonexistent";
    FAILS(snug_pause(NULL), SNUG_ERROR_HOST_MEMORY, "no room for 100.00 MiB");
    assert_holds(block, 100 * MIB, 5);
    OK(snug_free(filled(MIB, 0, 0)));
    host_memory_root = "";
    OK(snug_pause(NULL));
    OK(cuMemAlloc(&neighbour, 64 * MIB));
    FAILS(snug_resume(), SNUG_ERROR_OUT_OF_MEMORY, "still safe on the host");
    assert_int_equal(ledger_of(0).bytes, 64 * MIB);
    OK(cuMemFree(neighbour));
    OK(snug_resume());
    assert_holds(block, 100 * MIB, 5);
}

RUN_TESTS(CASE(blocks_of_all_devices_come_back_at_their_addresses), CASE(a_stray_kernel_faults),
          CASE(resuming_frees_what_survivors_had_stranded),
          CASE(a_discardable_block_is_not_saved_and_its_successor_is),
          CASE(a_graph_finds_its_pool_again), CASE(shared_and_plain_memory_stay),
          CASE(without_room_on_the_host_or_the_card_nothing_is_lost))
