/* Placement, remapping and the errors of single calls. */
#include "support.h"

#include "process/devices.h"

TEST(small_blocks_are_aligned_and_packed) {
    char *first = take(1, NULL);
    for (size_t i = 1; i < 4096; i++)
        assert_ptr_equal(take(1 + i % SNUG_ALIGNMENT, NULL), first + i * SNUG_ALIGNMENT);
    assert_int_equal((uintptr_t)first % SNUG_ALIGNMENT, 0);
    assert_int_equal(ledger_of(0).bytes, 2 * MIB);
    assert_int_equal(stats_of(0).live, 2 * MIB);
}

TEST(neighbours_coalesce_and_split) {
    char *blocks[4];
    for (int i = 0; i < 4; i++) blocks[i] = take(300 * KIB, NULL);
    give(blocks[0]);
    give(blocks[2]);
    give(blocks[1]);
    assert_ptr_equal(take(850 * KIB, NULL), blocks[0]);
    assert_ptr_equal(take(50 * KIB, NULL), blocks[0] + 850 * KIB);
    assert_int_equal(stats_of(0).held, 2 * MIB);
}

/* Leaves every second 20 MiB of most of a device free, and asks for all of that in one block. */
static void assemble_scattered_memory(void) {
    void *blocks[340];
    set("SIMGPU_SIZE", "8GiB");
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = take(20 * MIB, NULL);
    for (size_t i = 0; i < COUNT(blocks); i += 2) give(blocks[i]);
    take(COUNT(blocks) / 2 * 20 * MIB, NULL);
    assert_int_equal(stats_of(0).cached, 0);
}

TEST(scattered_memory_becomes_one_block_without_a_stall) {
    assemble_scattered_memory();
    assert_int_equal(ledger_of(0).stalls, 0);
    assert_int_equal(ledger_of(0).unmaps, 0);
}

TEST(without_aliasing_a_handle_has_one_mapping) {
    set("SNUG_ALIASING", "off");
    assemble_scattered_memory();
    assert_int_equal(ledger_of(0).peak_mappings, ledger_of(0).handles);
}

TEST(idle_memory_makes_way_at_half_above_the_peak) {
    void *gap = take(GIB, NULL);
    take(64 * MIB, NULL);
    give(gap);
    OK(cuCtxSynchronize());
    take(GIB + 256 * MIB, NULL);
    assert_in_range(ledger_of(0).peak_bytes, GIB + 320 * MIB, (GIB + 320 * MIB) * 3 / 2);
}

TEST(a_block_that_grows_the_heap_gets_few_handles_and_keeps_them) {
    char *first = take(GIB, NULL);
    assert_int_equal(ledger_of(0).handles, 4);
    take(GIB, NULL);
    give(first);
    assert_ptr_equal(take(GIB, NULL), first);
    assert_int_equal(ledger_of(0).maps, 8);
}

static void fixed_step(uint64_t seed) {
    void *blocks[64] = {0};
    for (int i = 0; i < 1000; i++) {
        seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
        void **slot = &blocks[seed >> 58];
        if (*slot) give(*slot);
        *slot = take(1 + (seed >> 20) % (GIB >> (seed >> 12) % 14), NULL);
    }
    for (size_t i = 0; i < COUNT(blocks); i++)
        if (blocks[i]) give(blocks[i]);
}

static int repeat_fixed_step(void *seed) {
    for (int step = 0; step < 10; step++) fixed_step(*(uint64_t *)seed);
    simgpu_ledger warm = ledger_of(0);
    for (int step = 0; step < 10; step++) fixed_step(*(uint64_t *)seed);
    return ledger_of(0).maps != warm.maps || ledger_of(0).unmaps != warm.unmaps ||
           ledger_of(0).stalls;
}

TEST(a_fixed_step_maps_nothing_once_warm) {
    for (uint64_t seed = 1; seed <= 8; seed++) OK(in_child(repeat_fixed_step, &seed));
}

static void *refuse_host_memory(size_t count, size_t size) {
    (void)count, (void)size;
    return NULL;
}

TEST(the_warm_path_calls_neither_the_driver_nor_the_host) {
    CUstream streams[] = {NULL, CU_STREAM_LEGACY, new_lasting_stream()};
    void *ptr;
    for (size_t i = 0; i < COUNT(streams); i++) give(take(MIB, streams[i]));
    uint64_t calls = ledger_of(0).calls;
    libc.calloc = refuse_host_memory;
    for (size_t i = 0; i < 3000; i++) {
        OK(snug_alloc(&ptr, MIB - i, 0, streams[i % COUNT(streams)]));
        OK(snug_free(ptr));
    }
    assert_int_equal(ledger_of(0).calls, calls);
}

TEST(stale_aliases_and_addresses_stay_bounded) {
    void *blocks[8] = {0};
    uint64_t seed = 1;
    set("SIMGPU_SIZE", "512MiB");
    for (int i = 0; i < 20000; i++) {
        seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
        void **slot = &blocks[seed >> 61];
        if (*slot) give(*slot);
        *slot = take(1 + (seed >> 20) % (56 * MIB), NULL);
    }
    assert_in_range(ledger_of(0).peak_mappings, 1, 8 * 256 + 1024);
    assert_in_range(stats_of(0).address_space, 1, 20 * GIB);
}

static void fill_and_refill(void) {
    void *blocks[8];
    for (int i = 0; i < 8; i++) blocks[i] = take(100 * MIB, NULL);
    for (int i = 0; i < 8; i++) give(blocks[i]);
    give(take(900 * MIB, NULL));
    OK(snug_trim(0, 0));
    assert_int_equal(stats_of(0).held + ledger_of(0).bytes, 0);
}

TEST(a_device_without_virtual_memory_gets_segments) {
    set("SIMGPU_SIZE", "1GiB");
    set("SIMGPU_VIRTUAL_MEMORY", "0");
    char *whole = take(64 * MIB, NULL);
    give(whole);
    void *halves[] = {take(32 * MIB, NULL), take(32 * MIB, NULL)};
    assert_ptr_equal(halves[1], whole + 32 * MIB);
    give(halves[0]);
    give(halves[1]);
    fill_and_refill();
}

static bool is_plain(const void *ptr) {
    return cuIpcGetMemHandle(&(CUipcMemHandle){0}, (CUdeviceptr)ptr) == CUDA_SUCCESS;
}

TEST(plain_and_mapped_memory_can_take_turns_on_a_full_card) {
    set("SIMGPU_SIZE", "1GiB");
    for (int round = 0; round < 4; round++) {
        void *block = take(900 * MIB, NULL);
        assert_int_equal(is_plain(block), round % 2);
        assert_int_equal(snug_mapped_bytes_live(), round % 2 ? 0 : 900 * MIB);
        give(block);
        if (round % 2)
            snug_prefer_mapped_memory();
        else
            OK(snug_prefer_plain_memory("a test asks for it"));
    }
}

static int is_plain_under(void *choice) {
    set("SNUG_VIRTUAL_MEMORY", choice);
    if (strstr(choice, "on")) OK(snug_prefer_plain_memory("a test asks for it"));
    return is_plain(take(MIB, NULL));
}

TEST(the_variable_chooses_outright) {
    assert_int_equal(in_child(is_plain_under, " Off "), 1);
    assert_int_equal(in_child(is_plain_under, "on"), 0);
    assert_int_equal(in_child(is_plain_under, "AUTO"), 0);
}

TEST(a_refused_reservation_is_retried_smaller) {
    set("SIMGPU_SIZE", "1GiB");
    set("SIMGPU_LARGEST_RESERVATION", "950MiB");
    fill_and_refill();
}

TEST(size_zero_and_null_are_fine) {
    void *ptr = &ptr;
    OK(snug_alloc(&ptr, 0, 0, NULL));
    assert_null(ptr);
    OK(snug_free(NULL));
    OK(snug_record_stream(NULL, NULL));
    assert_int_equal(ledger_of(0).contexts, 0);
}

TEST(bad_requests_leave_the_heap_intact) {
    char *block = take(4 * MIB, NULL), *freed = take(4 * MIB, NULL);
    void *ptr = block;
    give(freed);
    FAILS(snug_alloc(NULL, 1, 0, NULL), SNUG_ERROR_INVALID_ARGUMENT, "no place");
    FAILS(snug_alloc(&ptr, 1, 1, NULL), SNUG_ERROR_INVALID_DEVICE, "no GPU 1");
    assert_null(ptr);
    FAILS(snug_alloc(&ptr, 1, -1, NULL), SNUG_ERROR_INVALID_DEVICE, "no GPU -1");
    FAILS(snug_alloc(&ptr, SIZE_MAX, 0, NULL), SNUG_ERROR_OUT_OF_MEMORY, "16.00 EiB");
    FAILS(snug_free(freed), SNUG_ERROR_INVALID_POINTER, "freed already");
    FAILS(snug_free(block + MIB), SNUG_ERROR_INVALID_POINTER, "1.00 MiB inside");
    FAILS(snug_free(block + 1), SNUG_ERROR_INVALID_POINTER, "1 B inside");
    FAILS(snug_free(&ptr), SNUG_ERROR_INVALID_POINTER, "not allocated by snug");
    FAILS(snug_record_stream(freed, NULL), SNUG_ERROR_INVALID_POINTER, "freed already");
    FAILS(snug_get_stats(0, NULL, 0), SNUG_ERROR_INVALID_ARGUMENT, "no place");
    assert_int_equal(stats_of(0).live, 4 * MIB);
    give(block);
}

TEST(statistics_count_and_suit_any_struct_size) {
    give(take(1000, NULL));
    take(100, NULL);
    snug_stats stats = stats_of(0);
    assert_int_equal(stats.requested, 100);
    assert_int_equal(stats.peak_requested, 1000);
    assert_int_equal(stats.allocations, 2);
    assert_int_equal(stats.frees, 1);
    assert_int_equal(stats.held, ledger_of(0).bytes);
    OK(snug_reset_peaks(0));
    uint64_t fields[3] = {7, 7, 7};
    OK(snug_get_stats(0, (snug_stats *)fields, 2 * sizeof *fields));
    assert_memory_equal(fields, ((uint64_t[]){100, 100, 7}), sizeof fields);
}

TEST(the_invariant_check_notices_damage) {
    take(MIB, NULL);
    heap *heap = &devices_started[0]->heap;
    heap->usage.live++;
    FAILS(snug_check(0), SNUG_ERROR_CORRUPT, "heap->usage.live");
    heap->usage.live--;
    heap->backing.regions->edge.before->size += SNUG_ALIGNMENT;
    assert_int_equal(snug_check(0), SNUG_ERROR_CORRUPT);
}

RUN_TESTS(CASE(small_blocks_are_aligned_and_packed), CASE(neighbours_coalesce_and_split),
          CASE(scattered_memory_becomes_one_block_without_a_stall),
          CASE(without_aliasing_a_handle_has_one_mapping),
          CASE(idle_memory_makes_way_at_half_above_the_peak),
          CASE(a_block_that_grows_the_heap_gets_few_handles_and_keeps_them),
          CASE(a_fixed_step_maps_nothing_once_warm),
          CASE(the_warm_path_calls_neither_the_driver_nor_the_host),
          CASE(stale_aliases_and_addresses_stay_bounded),
          CASE(a_device_without_virtual_memory_gets_segments),
          CASE(plain_and_mapped_memory_can_take_turns_on_a_full_card),
          CASE(the_variable_chooses_outright), CASE(a_refused_reservation_is_retried_smaller),
          CASE(size_zero_and_null_are_fine), CASE(bad_requests_leave_the_heap_intact),
          CASE(statistics_count_and_suit_any_struct_size), CASE(the_invariant_check_notices_damage))
