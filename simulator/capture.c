/* Stream capture, with the rules that bench/probe found, and graphs as flat lists of work. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static uint64_t captures;

static work copy_of(const work *original) {
    work copy = *original;
    if (copy.staged) copy.staged = memcpy(sim_calloc(copy.size), original->staged, copy.size);
    return copy;
}

void capture_add(CUgraph graph, const work *work) {
    size_t count = graph->node_count++;
    if (!(count & (count - 1))) {
        void *grown = realloc(graph->nodes, max_of(1, 2 * count) * sizeof *work);
        if (!grown) abort();
        graph->nodes = grown;
    }
    graph->nodes[count] = *work;
}

CUresult capture_ruin(CUgraph graph, CUresult result, const char *call) {
    graph->ruined = true;
    violation(SIMGPU_ILLEGAL_IN_CAPTURE, "%s ruins a capture", call);
    return result;
}

CUresult capture_check_unsafe(const char *call) {
    for (int i = 0; i < queue_count && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED; i++) {
        CUgraph graph = queues[i]->capture;
        if (!graph || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        bool both_global =
            graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == graph->mode;
        if (both_global || graph->thread == &thread_mode)
            return capture_ruin(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
    }
    return CUDA_SUCCESS;
}

CUresult capture_check_none(CUcontext context, const char *call) {
    for (int i = 0; i < queue_count; i++)
        if (queues[i]->capture && context_covers(context, queues[i]->context))
            return capture_ruin(queues[i]->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
    return CUDA_SUCCESS;
}

CUgraph capture_on_blocking_stream(CUcontext context) {
    for (int i = 0; i < queue_count; i++)
        if (queues[i]->capture && queues[i]->blocking && queues[i]->context == context)
            return queues[i]->capture;
    return NULL;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CALL_IF(*mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode former = thread_mode;
    thread_mode = *mode;
    *mode = former;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    queue *origin;
    CALL;
    CHECK(queue_of(stream, &origin));
    if (origin->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    DEMAND(!origin->capture);
    origin->capture = sim_calloc(sizeof *origin->capture);
    *origin->capture = (struct CUgraph_st){
        .mode = mode, .origin = origin, .thread = &thread_mode, .id = ++captures};
    return CUDA_SUCCESS;
}

static void destroy(CUgraph graph) {
    for (size_t i = 0; i < graph->node_count; i++) free(graph->nodes[i].staged);
    free(graph->nodes);
    free(graph);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    queue *origin;
    CALL;
    CHECK(queue_of(stream, &origin));
    DEMAND(origin->capture && origin->capture->origin == origin);
    *graph = origin->capture;
    (*graph)->origin = NULL;
    for (int i = 0; i < queue_count; i++)
        if (queues[i]->capture == *graph) queues[i]->capture = NULL;
    if (!(*graph)->ruined) return CUDA_SUCCESS;
    destroy(*graph);
    *graph = NULL;
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult capture_info_v3(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                         const CUgraphNode **, const void **, size_t *)
    EXPORTED_AS(cuStreamGetCaptureInfo_v3);
CUresult capture_info_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph, const CUgraphNode **dependencies, const void **edges,
                         size_t *count) {
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    if (queue->legacy && capture_on_blocking_stream(queue->context))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    CUgraph capture = queue->capture;
    *status = !capture          ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id && capture) *id = capture->id;
    if (graph) *graph = capture;
    if (dependencies) *dependencies = NULL;
    if (edges) *edges = NULL;
    if (count) *count = 0;
    return CUDA_SUCCESS;
}

CUresult capture_info_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                         const CUgraphNode **, size_t *) EXPORTED_AS(cuStreamGetCaptureInfo_v2);
CUresult capture_info_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph, const CUgraphNode **dependencies, size_t *count) {
    return capture_info_v3(stream, status, id, graph, dependencies, NULL, count);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return capture_info_v3(stream, status, NULL, NULL, NULL, NULL, NULL);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    CALL;
    if (nodes) return CUDA_ERROR_NOT_SUPPORTED;
    *count = graph->node_count;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    CALL;
    (void)flags;
    CUgraph clone = sim_calloc(sizeof *clone);
    for (size_t i = 0; i < graph->node_count; i++) {
        work node = copy_of(&graph->nodes[i]);
        capture_add(clone, &node);
    }
    *executable = (CUgraphExec)clone;
    return CUDA_SUCCESS;
}

/* The function reads and writes memory through calls of its own. */
static CUresult replay_unlocked(const work *node) {
    sim_unlock();
    int failure = node->replay();
    sim_lock();
    return failure ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    CUgraph graph = (CUgraph)executable;
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    for (size_t i = 0; i < graph->node_count; i++) {
        work node = copy_of(&graph->nodes[i]);
        CHECK(queue_submit(queue, &node));
        if (node.replay && !queue->capture) CHECK(replay_unlocked(&node));
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    CALL;
    destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy((CUgraph)executable); }
