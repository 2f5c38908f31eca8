/* Watches streams, to keep what snug is promised of those with a route: they are never destroyed,
 * and reach snug only while they are not being captured. */
#include "hooks.h"

atomic_long possible_captures;

CUresult hook_create(CUstream *stream, unsigned flags) {
    CUresult result = real.create(stream, flags);
    if (result == CUDA_SUCCESS) allocators_note_stream(*stream);
    return result;
}

CUresult hook_create_with_priority(CUstream *stream, unsigned flags, int priority) {
    CUresult result = real.create_with_priority(stream, flags, priority);
    if (result == CUDA_SUCCESS) allocators_note_stream(*stream);
    return result;
}

CUresult hook_destroy(CUstream stream) {
    return allocators_forget_stream(stream) ? real.destroy(stream) : CUDA_SUCCESS;
}

CUresult hook_old_destroy(CUstream stream) {
    return allocators_forget_stream(stream) ? real.old_destroy(stream) : CUDA_SUCCESS;
}

#define DEFINE_BEGIN(name, ...)                                                                    \
    CUresult hook_##name(CUstream stream, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d,      \
                         uintptr_t e) {                                                            \
        possible_captures++;                                                                       \
        CUresult result = real.name(stream, a, b, c, d, e);                                        \
        if (result != CUDA_SUCCESS) possible_captures--;                                           \
        return result;                                                                             \
    }
BEGIN_HOOKS(DEFINE_BEGIN)

/* After any other result the capture may be going on. */
static CUresult count_end(CUresult result) {
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        possible_captures--;
    return result;
}

CUresult hook_end(CUstream stream, CUgraph *graph) { return count_end(real.end(stream, graph)); }

CUresult hook_end_per_thread(CUstream stream, CUgraph *graph) {
    return count_end(real.end_per_thread(stream, graph));
}

bool streams_ask_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return real.is_capturing(stream, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}
