/* The bound of docs/policy.md: if the tensors fit beside what their ends may keep from being
 * reused, a request succeeds. Seeded programs fill a small card over and over, and each failure is
 * checked. */
#include "support.h"

#include "snug_framework.h"

enum { SLOTS = 1500, PHASES = 40, REQUESTS_A_PHASE = 400 };
#define CARD (4 * GIB)

static uint64_t random_state;

static uint64_t below(uint64_t bound) {
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (random_state >> 24) % bound;
}

typedef struct {
    snug_range previous;
    uint64_t bytes;
} allowance;

/* Each end of a block that no other block touches may keep less than one page. */
static void add_open_ends(void *context, const snug_range *range) {
    allowance *sum = context;
    const snug_range *earlier = &sum->previous;
    if (earlier->region == range->region &&
        (earlier->state == SNUG_RANGE_LIVE) != (range->state == SNUG_RANGE_LIVE))
        sum->bytes += range->small ? 2 * MIB : 20 * MIB;
    sum->previous = *range;
}

static void assert_failure_is_within_the_bound(size_t size) {
    allowance kept = {0};
    OK(snug_walk(0, add_open_ends, &kept));
    assert_true(stats_of(0).live + size + kept.bytes + 2 * MIB > CARD);
    /* What it could not use is no more than what emptying the cache cannot return either. */
    OK(snug_trim(0, 0));
    assert_in_range(stats_of(0).cached, 0, kept.bytes);
    assert_true(stats_of(0).held + size > CARD);
}

static int run_program(void *seed) {
    static void *blocks[SLOTS];
    uint64_t failures = 0;
    random_state = *(uint64_t *)seed;
    CUstream streams[] = {NULL, new_lasting_stream(), new_stream()};
    size_t stream_count = 1 + below(COUNT(streams));
    for (int phase = 0; phase < PHASES; phase++) {
        size_t largest = 512 * MIB >> below(8), spread = 1 + below(8), kept_in_four = below(4);
        for (int i = 0; i < REQUESTS_A_PHASE; i++) {
            void **slot = &blocks[below(SLOTS)];
            size_t size = 1 + below(largest >> below(spread));
            CUstream stream = streams[below(stream_count)];
            OK(snug_free(*slot));
            if (snug_alloc(slot, size, 0, stream) == SNUG_OK) {
                work_on(*slot, 1, stream);
                continue;
            }
            assert_failure_is_within_the_bound(size);
            if (++failures % 4 == 0) break;
        }
        for (void **slot = blocks; slot < blocks + SLOTS; slot++) {
            if (below(4) < kept_in_four) continue;
            OK(snug_free(*slot));
            *slot = NULL;
        }
    }
    return failures < PHASES / 2;
}

TEST(a_request_fails_only_within_the_bound) {
    set("SIMGPU_SIZE", "4GiB");
    set("CMOCKA_TEST_ABORT", "1");
    for (uint64_t seed = 1; seed <= 4; seed++) OK(in_child(run_program, &seed));
}

/* Fills 60% of the card with pairs, drops the first of each, and gives what stays held beyond the
 * rest. */
static uint64_t stranded_beside(size_t dropped, size_t kept) {
    static void *first[4096];
    size_t count = 6 * GIB / (dropped + kept);
    set("SIMGPU_SIZE", "10GiB");
    for (size_t i = 0; i < count; i++) {
        first[i] = take(dropped, NULL);
        take(kept, NULL);
    }
    for (size_t i = 0; i < count; i++) give(first[i]);
    OK(snug_trim(0, 0));
    return stats_of(0).cached / count;
}

TEST(labels_keep_nothing_of_their_samples) {
    assert_in_range(stranded_beside(12 * MIB, MIB), 0, 8 * KIB);
}
TEST(nor_do_medium_blocks_of_larger_ones) {
    assert_in_range(stranded_beside(6 * MIB, 3 * MIB / 2), 0, 16 * KIB);
}
TEST(a_loaded_block_keeps_a_granule_at_each_end) {
    assert_in_range(stranded_beside(31 * MIB + 512, 13 * MIB + 512), 0, 3 * MIB);
}

/* Each dropped weight leaves a page of 10 MiB idle, of which a label would pin all. */
TEST(small_blocks_on_a_full_card_pin_no_idle_page) {
    enum { WEIGHTS = 100 };
    void *dropped[WEIGHTS], *kept[WEIGHTS], *labels[WEIGHTS];
    set("SIMGPU_SIZE", "10GiB");
    for (int i = 0; i < WEIGHTS; i++)
        dropped[i] = take(10 * MIB, NULL), kept[i] = take(10 * MIB, NULL);
    take(7600 * MIB, NULL);
    for (int i = 0; i < WEIGHTS; i++) give(dropped[i]);
    for (int i = 0; i < WEIGHTS; i++) labels[i] = take(6 * MIB, NULL);
    for (int i = 0; i < WEIGHTS; i++) give(kept[i]);
    OK(snug_trim(0, 0));
    assert_in_range(stats_of(0).cached, 0, 8 * MIB);
    for (int i = 0; i < WEIGHTS; i++) give(labels[i]);
}

TEST(medium_blocks_fill_the_gaps_between_large_ones_before_the_heap_grows) {
    enum { PAIRS = 100 };
    void *gaps[PAIRS];
    set("SIMGPU_SIZE", "16GiB");
    OK(snug_preallocate(0, PAIRS * 40 * MIB));
    for (int i = 0; i < PAIRS; i++) gaps[i] = take(11 * MIB, NULL), take(29 * MIB, NULL);
    for (int i = 0; i < PAIRS; i++) give(gaps[i]);
    take(2 * GIB, NULL); /* so that any further block raises the peak */
    uint64_t held = stats_of(0).held;
    for (int i = 0; i < PAIRS / 2; i++) take(8 * MIB, NULL);
    assert_int_equal(stats_of(0).held, held);
}

/* The first caches have handles of their own, a little larger than they are. */
TEST(growing_caches_move_little_on_a_tight_card) {
    enum { LAYERS = 24, TOKENS = 180 };
    void *caches[LAYERS] = {0};
    set("SIMGPU_SIZE", "7GiB");
    for (size_t token = 0; token < TOKENS; token++)
        for (int layer = 0; layer < LAYERS; layer++) {
            void *longer = take((299 + token) * 525 * KIB, NULL);
            if (token) give(caches[layer]);
            caches[layer] = longer;
        }
    assert_in_range(ledger_of(0).maps, 0, 1000); /* the peak alone is 600 pages */
}

TEST(memory_that_keeps_passing_between_sizes_stops_moving) {
    static const size_t sizes[] = {8 * MIB, 25 * MIB, 2 * MIB};
    static void *blocks[4096];
    uint64_t maps = 0;
    set("SIMGPU_SIZE", "10GiB");
    for (size_t phase = 0; phase < 5 * COUNT(sizes); phase++) {
        size_t size = sizes[phase % COUNT(sizes)], count = 7 * GIB / size;
        if (phase == 2 * COUNT(sizes)) maps = ledger_of(0).maps;
        for (size_t i = 0; i < count; i++) blocks[i] = take(size, NULL);
        for (size_t i = 0; i < count; i++) give(blocks[i]);
    }
    assert_int_equal(ledger_of(0).maps, maps);
}

/* The simulator fails this at any overlap or early reuse. */
TEST(rezoned_pages_are_safe_among_streams_survivors_and_moves) {
    static const size_t largest[] = {3 * MIB, 10 * MIB, 60 * MIB};
    static void *blocks[SLOTS];
    set("SIMGPU_SIZE", "4GiB");
    CUstream streams[] = {NULL, NULL, new_lasting_stream(), new_stream()};
    for (int phase = 0; phase < PHASES; phase++) {
        size_t most = largest[below(COUNT(largest))];
        CUstream stream = streams[below(COUNT(streams))];
        for (void **slot = blocks; slot < blocks + SLOTS && stats_of(0).live < 3 * GIB; slot++)
            if (!*slot) *slot = take(most / 3 + below(most / 3 * 2), stream);
        OK(snug_check(0));
        for (void **slot = blocks; slot < blocks + SLOTS; slot++) {
            if (!*slot || !below(50)) continue;
            give(*slot);
            *slot = NULL;
        }
    }
}

RUN_TESTS(CASE(a_request_fails_only_within_the_bound), CASE(labels_keep_nothing_of_their_samples),
          CASE(nor_do_medium_blocks_of_larger_ones),
          CASE(a_loaded_block_keeps_a_granule_at_each_end),
          CASE(small_blocks_on_a_full_card_pin_no_idle_page),
          CASE(medium_blocks_fill_the_gaps_between_large_ones_before_the_heap_grows),
          CASE(growing_caches_move_little_on_a_tight_card),
          CASE(rezoned_pages_are_safe_among_streams_survivors_and_moves),
          CASE(memory_that_keeps_passing_between_sizes_stops_moving))
