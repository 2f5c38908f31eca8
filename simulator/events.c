#include "sim.h"

#include <stdlib.h>
#include <string.h>

enum { EVENT_CALL_NS = 140 };

struct CUevent_st {
    CUcontext context;
    uint64_t context_id; /* tells its context from a later one with the same handle */
    bool timed;
    queue *queue; /* NULL until recorded */
    uint64_t number, captured_id;
    uint64_t time; /* on the modelled clock */
    poll_count polls;
    order of[MAX_STREAMS];
};

static CUresult check_alive(CUevent event) {
    if (event->context->id == event->context_id) return CUDA_SUCCESS;
    violation(SIMGPU_DEAD_CONTEXT, "event %p is used after its context was destroyed",
              (void *)event);
    return CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult use(CUevent event) {
    CHECK(check_alive(event));
    ledgers[event->context->device].event_calls++;
    ledgers[event->context->device].driver_ns += EVENT_CALL_NS;
    return CUDA_SUCCESS;
}

/* The capture that the event was last recorded in, if that is still going on. */
static CUgraph capture_of(CUevent event) {
    for (int i = 0; i < queue_count && event->captured_id; i++)
        if (queues[i]->capture && queues[i]->capture->id == event->captured_id)
            return queues[i]->capture;
    return NULL;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context;
    CALL;
    CHECK(current_context(&context));
    *event = sim_calloc(sizeof **event);
    (*event)->context = context;
    (*event)->context_id = context->id;
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    ledgers[context->device].events++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    CALL_IF(false);
    CHECK(check_alive(event));
    ledgers[event->context->device].events--;
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    CHECK(use(event));
    if (queue->context->owner != event->context->owner) return CUDA_ERROR_INVALID_HANDLE;
    event->captured_id = queue->capture ? queue->capture->id : 0;
    if (queue->capture) return CUDA_SUCCESS;
    CHECK(queue_join_implicit(queue));
    event->queue = queue;
    event->number = queue_append(queue)->number;
    event->time = queue->busy_until;
    event->polls = (poll_count){0};
    memcpy(event->of, queue->of, (size_t)queue_count * sizeof *event->of);
    return CUDA_SUCCESS;
}

static CUresult check_observable(CUevent event, const char *call) {
    CHECK(use(event));
    if (capture_of(event)) return capture_ruin(capture_of(event), CUDA_ERROR_CAPTURED_EVENT, call);
    DEMAND(!event->captured_id);
    return capture_check_unsafe(call);
}

CUresult cuEventQuery(CUevent event) {
    CALL;
    CHECK(check_observable(event, "cuEventQuery"));
    return event->queue ? queue_poll(event->queue, event->number, &event->polls) : CUDA_SUCCESS;
}

/* Without the clock work has no duration, but autotuners divide by this one. */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = clock_runs ? (float)(((double)end->time - (double)start->time) / 1e6) : 1;
    CHECK(cuEventQuery(start));
    return cuEventQuery(end);
}

CUresult cuEventSynchronize(CUevent event) {
    CALL;
    CHECK(check_observable(event, "cuEventSynchronize"));
    return event->queue ? queue_wait(event->queue, event->number) : CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    queue *waiter;
    CALL;
    DEMAND(!flags);
    CHECK(queue_of(stream, &waiter));
    CHECK(use(event));
    if (capture_of(event)) {
        waiter->capture = capture_of(event);
        return CUDA_SUCCESS;
    }
    if (!event->queue) return CUDA_SUCCESS;
    if (waiter->capture)
        return capture_ruin(waiter->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                            "a wait for an uncaptured event");
    CHECK(queue_join_implicit(waiter));
    /* As on an H100, only a timed event keeps a stream's own kernels from overlapping. */
    for (int i = 0; i < queue_count && event->queue == waiter && event->timed; i++)
        waiter->of[i].separated = max_of(waiter->of[i].separated, event->of[i].after);
    queue_await(waiter, event->queue, event->number, event->of);
    return CUDA_SUCCESS;
}
