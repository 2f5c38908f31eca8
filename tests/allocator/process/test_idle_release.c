/* Memory that has gone unused goes back. The tests run the background thread's rounds themselves.
 */
#include "support.h"

#include "snug_framework.h"

static const snug_pool_id GRAPH = {1, 0};
static _Thread_local bool in_request;

static CUresult record_only_in_requests(CUevent event, CUstream stream) {
    if (!in_request) abort();
    return cuEventRecord(event, stream);
}

static CUresult forbidden(void) { abort(); }

static void serve(size_t size) {
    in_request = true;
    give(take(size, NULL));
    in_request = false;
}

static void start_with_a_burst(void) {
    set("SNUG_IDLE_RELEASE", "1 min");
    set("SNUG_PREALLOCATE", "1G");
    use_fast_clock();
    OK(snug_fence_every_stream(0));
    serve(4 * GIB);
    driver.cuEventRecord = record_only_in_requests;
    driver.cuCtxSynchronize = forbidden;
}

TEST(idle_memory_goes_back_without_touching_a_stream) {
    start_with_a_burst();
    OK(cuStreamSynchronize(NULL));
    after_seconds(59);
    serve(4 * GIB);
    OK(cuStreamSynchronize(NULL));
    after_seconds(59);
    assert_true(ledger_of(0).bytes >= 4 * GIB);
    after_seconds(10);
    assert_in_range(ledger_of(0).bytes, GIB, GIB + 20 * MIB);
}

TEST(but_not_from_under_unfinished_work) {
    static atomic_bool gate;
    start_with_a_burst();
    simgpu_block_stream(NULL, &gate);
    after_seconds(61);
    after_seconds(61);
    assert_true(ledger_of(0).bytes >= 4 * GIB);
    gate = true;
    OK(cuStreamSynchronize(NULL));
    after_seconds(1);
    assert_in_range(ledger_of(0).bytes, GIB, GIB + 20 * MIB);
}

/* The stream is never idle, and its small requests keep renewing the stamp of the burst's span. */
TEST(also_under_traffic_which_keeps_what_it_uses) {
    set("SIMGPU_LAG", "20");
    start_with_a_burst();
    OK(snug_preallocate(0, 0));
    serve(3 * GIB + 1);
    serve(30 * MIB);
    uint64_t maps = ledger_of(0).maps, stalls = ledger_of(0).stalls;
    for (int second = 0; second < 100; second++) {
        serve(30 * MIB);
        after_seconds(1);
    }
    assert_in_range(ledger_of(0).bytes, 30 * MIB, 70 * MIB);
    assert_int_equal(ledger_of(0).maps, maps);
    assert_int_equal(ledger_of(0).stalls, stalls);
}

TEST(and_beside_a_graph_whose_capture_survives) {
    CUgraph graph;
    void *kept;
    start_with_a_burst();
    OK(snug_preallocate(0, 0));
    in_request = true;
    CUstream captured = new_lasting_stream();
    OK(cuStreamSynchronize(NULL));
    OK(snug_pool_retain(0, GRAPH, NULL));
    OK(snug_pool_begin(0, captured));
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(snug_pool_alloc(SNUG_ACCOUNT_NONE, &kept, 100 * MIB, 0, captured, GRAPH, SNUG_POOL_GROW));
    work_on(kept, 100 * MIB, captured);
    OK(snug_free(kept));
    in_request = false;
    after_seconds(61);
    OK(cuStreamEndCapture(captured, &graph));
    OK(snug_pool_end(0));
    after_seconds(61);
    assert_in_range(stats_of(0).held, 100 * MIB, 140 * MIB);
    work_on(kept, 100 * MIB, captured);
    OK(cuGraphDestroy(graph));
}

RUN_TESTS(CASE(idle_memory_goes_back_without_touching_a_stream),
          CASE(but_not_from_under_unfinished_work),
          CASE(also_under_traffic_which_keeps_what_it_uses),
          CASE(and_beside_a_graph_whose_capture_survives))
