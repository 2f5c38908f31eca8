#include "runtime.h"

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    (void)priority;
    return ON_DEVICE(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
    (void)stream;
    *priority = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return ON_DEVICE(cuStreamCreate(stream, 0)); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return ON_DEVICE(cuStreamDestroy(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return ON_DEVICE(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return ON_DEVICE(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return ON_DEVICE(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return ON_DEVICE(cuLaunchHostFunc(stream, function, data));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return ON_DEVICE(cuEventCreate(event, flags));
}
cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return ON_DEVICE(cuEventDestroy(event)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return ON_DEVICE(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return ON_DEVICE(cuEventSynchronize(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return ON_DEVICE(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return flags ? runtime_result(CUDA_ERROR_NOT_SUPPORTED) : cudaEventRecord(event, stream);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return ON_DEVICE(cuEventElapsedTime(milliseconds, start, end));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    return runtime_result(cuInit(0)
                              ?: cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return ON_DEVICE(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return ON_DEVICE(cuStreamEndCapture(stream, graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return ON_DEVICE(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
    return ON_DEVICE(cuStreamGetCaptureInfo(stream, (CUstreamCaptureStatus *)status,
                                            (cuuint64_t *)id, graph, dependencies,
                                            (const CUgraphEdgeData **)edges, count));
}

/* The form that builds for CUDA 12 call. */
cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                        unsigned long long *id, cudaGraph_t *graph,
                                        const cudaGraphNode_t **dependencies, size_t *count) {
    return cudaStreamGetCaptureInfo(stream, status, id, graph, dependencies, NULL, count);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return ON_DEVICE(cuGraphGetNodes(graph, nodes, count));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    return ON_DEVICE(cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return ON_DEVICE(cuGraphLaunch(executable, stream));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return ON_DEVICE(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return ON_DEVICE(cuGraphExecDestroy(executable));
}

/* Another process cannot advance this one's streams, so an event has passed by the time it leaves.
 */
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
    *handle = (cudaIpcEventHandle_t){{0}};
    return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle) {
    (void)handle;
    return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
}
