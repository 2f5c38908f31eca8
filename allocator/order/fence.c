#include "order/fence.h"

snug_status fence_check_not_capturing(CUstream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.cuStreamIsCapturing(stream, &capture);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return FAIL(SNUG_ERROR_CAPTURE,
                    "stream %p is being captured into a CUDA graph, which would go on using the "
                    "block after it is freed: allocate before the capture and free after it",
                    (void *)stream);
    return driver_check(result, "cuStreamIsCapturing");
}

static unsigned slot(const fence *fence, unsigned age) {
    return (fence->oldest + age) % FENCE_MARKS;
}

static snug_status record(CUstream stream, CUevent *event) {
    TRY(fence_check_not_capturing(stream));
    if (!*event) TRY(CUDA(cuEventCreate, event, CU_EVENT_DISABLE_TIMING));
    TRY(CUDA(cuEventRecord, *event, stream));
    /* Another thread may have begun a capture meanwhile. Querying the event would ruin it. */
    return fence_check_not_capturing(stream);
}

static snug_status record_in_context(const fence *fence, CUevent *event) {
    TRY(driver_push(fence->foreign_context));
    snug_status status = record(fence->stream, event);
    driver_pop(fence->foreign_context);
    return status;
}

static snug_status record_through_relay(const fence *fence, CUevent *event) {
    CUevent theirs = NULL;
    snug_status status = record_in_context(fence, &theirs);
    if (status == SNUG_OK) status = CUDA(cuStreamWaitEvent, fence->relay, theirs, 0);
    if (theirs) driver.cuEventDestroy(theirs);
    return status == SNUG_OK ? record(fence->relay, event) : status;
}

snug_status fence_mark(fence *fence, uint64_t *clock) {
    if (fence->count == FENCE_MARKS - 1) TRY(fence_poll(fence));
    unsigned unused = slot(fence, fence->count);
    TRY((fence->relay ? record_through_relay : record_in_context)(fence,
                                                                  &fence->marks[unused].event));

    unsigned newest = unused;
    if (fence->count == FENCE_MARKS - 1) {
        /* The ring keeps one slot to record into, so the new mark replaces the newest. */
        newest = slot(fence, fence->count - 1);
        CUevent replaced = fence->marks[newest].event;
        fence->marks[newest].event = fence->marks[unused].event;
        fence->marks[unused].event = replaced;
    } else {
        fence->count++;
    }
    fence->marks[newest].stamp = fence->marked = (*clock)++;
    return SNUG_OK;
}

snug_status fence_poll(fence *fence) {
    while (fence->count) {
        CUresult result = driver.cuEventQuery(fence->marks[fence->oldest].event);
        if (result == CUDA_ERROR_NOT_READY) break;
        TRY(driver_check(result, "cuEventQuery"));
        fence->passed = fence->marks[fence->oldest].stamp;
        fence->oldest = slot(fence, 1);
        fence->count--;
    }
    return SNUG_OK;
}

void fence_pass(fence *fence, uint64_t stamp) {
    for (; fence->count && fence->marks[fence->oldest].stamp <= stamp; fence->count--)
        fence->oldest = slot(fence, 1);
    fence->passed = max_of(fence->passed, stamp);
    fence->marked = max_of(fence->marked, stamp);
}

snug_status fence_pass_if_idle(fence *fence, uint64_t *clock) {
    TRY(driver_push(fence->foreign_context));
    if (fence_check_not_capturing(fence->stream) == SNUG_OK &&
        driver.cuStreamQuery(fence->stream) == CUDA_SUCCESS)
        fence_pass(fence, (*clock)++);
    driver_pop(fence->foreign_context);
    return SNUG_OK;
}

/* The event must be a timed one. The driver drops a stream's wait for its own untimed event, even
 * by way of a second stream, and dependent launches then still overlap (see bench/probe). */
snug_status fence_separate(fence *fence, uint64_t stamp, uint64_t *clock) {
    if (stamp <= max_of(fence->passed, fence->separated)) return SNUG_OK;
    if (!fence->barrier) TRY(CUDA(cuEventCreate, &fence->barrier, CU_EVENT_DEFAULT));
    TRY(CUDA(cuEventRecord, fence->barrier, fence->stream));
    TRY(CUDA(cuStreamWaitEvent, fence->stream, fence->barrier, 0));
    fence->separated = (*clock)++;
    return SNUG_OK;
}

snug_status fence_inherit(fence *fence) {
    if (!fence->count) return SNUG_OK;
    return CUDA(cuStreamWaitEvent, fence->stream, fence->marks[slot(fence, fence->count - 1)].event,
                0);
}

void fence_destroy(fence *fence) {
    for (unsigned i = 0; i < FENCE_MARKS; i++)
        if (fence->marks[i].event) driver.cuEventDestroy(fence->marks[i].event);
    if (fence->barrier) driver.cuEventDestroy(fence->barrier);
    if (fence->relay) driver.cuStreamDestroy(fence->relay);
}
