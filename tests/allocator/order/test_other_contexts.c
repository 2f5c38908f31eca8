/* Streams of further contexts on the heap's device. The simulator aborts on an early unmap or
 * reuse, and on any use of a context that has been destroyed. */
#include "support.h"

#include "snug_framework.h"

typedef struct {
    CUcontext context;
    CUgreenCtx green;
} further;

static further new_context(bool green) {
    further made = {0};
    use_device(0);
    if (green) {
        CUdevResource resource;
        CUdevResourceDesc description;
        OK(cuDeviceGetDevResource(0, &resource, CU_DEV_RESOURCE_TYPE_SM));
        OK(cuDevResourceGenerateDesc(&description, &resource, 1));
        OK(cuGreenCtxCreate(&made.green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
        OK(cuCtxFromGreenCtx(&made.context, made.green));
    } else {
        OK(cuCtxCreate(&made.context, NULL, 0, 0));
        OK(cuCtxPopCurrent(NULL));
    }
    return made;
}

static void destroy(further gone) {
    use_device(0);
    OK(gone.green ? cuGreenCtxDestroy(gone.green) : cuCtxDestroy(gone.context));
}

static void *tensor(size_t size, CUstream stream) {
    void *ptr;
    if (snug_account_alloc(SNUG_ACCOUNT_PYTORCH, &ptr, size, 0, stream))
        fail_msg("%s", snug_last_error());
    work_on(ptr, size, stream);
    return ptr;
}

static int use_the_null_stream(void *green) {
    set("SNUG_LIMIT", "128M");
    further other = new_context(green);
    OK(snug_free(tensor(128 * MIB, NULL))); /* all that follows could be served by the warm path */
    for (int round = 0; round < 3; round++) {
        OK(cuCtxSetCurrent(other.context));
        OK(snug_free(tensor(128 * MIB, NULL)));
        use_device(0);
        if (round) OK(snug_trim(0, 0));
        OK(snug_free(tensor(128 * MIB, NULL)));
    }
    destroy(other);
    OK(snug_trim(0, 0));
    return stats_of(0).held != 0;
}

static int free_in_another_context(void *green) {
    set("SNUG_LIMIT", "128M");
    further other = new_context(green);
    void *born_in_primary = tensor(64 * MIB, NULL);
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(other.context));
    work_on(born_in_primary, 64 * MIB, NULL);
    OK(snug_free(born_in_primary));
    void *born_in_other = tensor(128 * MIB, NULL);
    use_device(0);
    OK(snug_free(born_in_other));
    OK(snug_free(tensor(128 * MIB, NULL)));
    OK(snug_trim(0, 0));
    return stats_of(0).held != 0;
}

TEST(the_null_stream_is_that_of_the_current_context) {
    OK(in_child(use_the_null_stream, NULL));
    OK(in_child(use_the_null_stream, "green"));
}

TEST(a_block_waits_for_both_contexts_that_it_has_seen) {
    OK(in_child(free_in_another_context, NULL));
    OK(in_child(free_in_another_context, "green"));
}

TEST(a_block_may_outlive_its_green_context) {
    further other = new_context(true);
    OK(cuCtxSetCurrent(other.context));
    void *block = tensor(64 * MIB, NULL);
    destroy(other);
    OK(snug_free(block));
    OK(snug_empty_cache(0));
    assert_int_equal(stats_of(0).held, 0);
}

TEST(a_green_contexts_own_stream_gets_blocks) {
    CUstream stream;
    set("SNUG_LIMIT", "128M");
    further other = new_context(true);
    OK(cuGreenCtxStreamCreate(&stream, other.green, CU_STREAM_NON_BLOCKING, 0));
    OK(snug_vouch_for_stream(0, stream));
    OK(snug_free(tensor(128 * MIB, stream)));
    OK(snug_free(tensor(100 * MIB, stream)));
    OK(cuStreamDestroy(stream));
    destroy(other);
    OK(snug_free(tensor(128 * MIB, NULL)));
    assert_int_equal(stats_of(0).live, 0);
}

RUN_TESTS(CASE(the_null_stream_is_that_of_the_current_context),
          CASE(a_block_waits_for_both_contexts_that_it_has_seen),
          CASE(a_block_may_outlive_its_green_context),
          CASE(a_green_contexts_own_stream_gets_blocks))
