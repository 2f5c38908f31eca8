/* Copies, memsets and kernels. Only the kernels of bench/probe/kernels.cu do anything. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

struct CUfunc_st {
    work_kind kind;
};

/* The clock models jobs that are too large for their bytes to be kept. */
static bool is_only_timed(const work *work) { return clock_runs && work->size > 64 * KIB; }

static void run_copy(const work *work) {
    if (is_only_timed(work)) return;
    for (uint64_t done = 0, size; done < work->size; done += size) {
        size = work->size - done;
        unsigned char *to = work->target ? bytes_at(work->target + done, &size)
                                         : (unsigned char *)work->host_target + done;
        unsigned char *from = work->source   ? bytes_at(work->source + done, &size)
                              : work->staged ? (unsigned char *)work->staged + done
                                             : NULL;
        if (to && from)
            memmove(to, from, size);
        else if (to)
            memset(to, (int)work->value, size);
    }
}

static void run_pattern(const work *work) {
    uint64_t start = work->target ? work->target : work->source, wrong = 0, size;
    for (uint64_t word = 0; word * 4 < work->size;) {
        size = work->size - word * 4;
        uint32_t *words = (uint32_t *)bytes_at(start + word * 4, &size);
        if (!words) return;
        for (uint64_t i = 0; i < size / 4; i += work->stride, word += work->stride)
            if (work->kind == WORK_FILL)
                words[i] = (uint32_t)(work->value + word);
            else
                wrong += words[i] != (uint32_t)(work->value + word);
    }
    size = sizeof wrong;
    if (wrong) *(uint64_t *)bytes_at(work->result, &size) += wrong;
}

void work_run(const work *work) {
    if (work->kind == WORK_SET || work->kind == WORK_COPY) run_copy(work);
    if (work->kind == WORK_FILL || work->kind == WORK_VERIFY) run_pattern(work);
    if (work->kind == WORK_HOST) work->function(work->host_target);
}

static CUresult submit(CUstream stream, const work *work) {
    queue *queue;
    CALL;
    if (work->kind == WORK_NONE && config.real_values) return CUDA_ERROR_NOT_SUPPORTED;
    if (work->kind != WORK_HOST) bytes_note_kernel();
    CHECK(queue_of(stream, &queue));
    return queue_submit(queue, work);
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t size, CUstream stream) {
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    work set = {.kind = WORK_SET, .size = size, .value = value};
    if (is_pinned(target, size))
        set.host_target = (void *)target;
    else
        set.target = target;
    return queue_submit(queue, &set);
}

static CUresult copy(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream,
                     bool any_device) {
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    const uint64_t host_addresses = 1ULL << 48;
    work copy = {.kind = WORK_COPY, .target = target, .source = source, .size = size};
    const view *to = view_at(target), *from = view_at(source);
    copy.any_device = any_device || ((!to || to->plain) && (!from || from->plain)) || !to || !from;
    if (source < host_addresses) {
        copy.source = 0;
        if (target < host_addresses || bytes_expect(target, size))
            copy.staged = memcpy(sim_calloc(size + 1), (void *)source, size);
    }
    if (target < host_addresses) {
        copy.target = 0;
        copy.host_target = (void *)target;
    }
    CHECK(queue_submit(queue, &copy));
    return copy.host_target && !queue->capture && !is_only_timed(&copy)
               ? queue_wait(queue, queue->last)
               : CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    return copy(target, source, size, stream, false);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext target_context, CUdeviceptr source,
                           CUcontext source_context, size_t size, CUstream stream) {
    DEMAND(target_context && source_context);
    return copy(target, source, size, stream, true);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    idle_device_start();
    return submit(stream, &(work){.kind = WORK_HOST, .function = function, .host_target = data});
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    static char only_module;
    DEMAND(path);
    *module = (CUmodule)&only_module;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    static struct CUfunc_st fill = {WORK_FILL}, verify = {WORK_VERIFY}, other = {WORK_NONE};
    DEMAND(module);
    *function = !strcmp(name, "fill") ? &fill : !strcmp(name, "verify") ? &verify : &other;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    (void)grid_x, (void)grid_y, (void)grid_z, (void)block_x, (void)block_y, (void)block_z,
        (void)shared_bytes, (void)extra;
    work kernel = {.kind = function->kind};
    if (kernel.kind != WORK_NONE) {
        *(kernel.kind == WORK_FILL ? &kernel.target : &kernel.source) = *(uint64_t *)arguments[0];
        kernel.size = *(uint64_t *)arguments[1] * 4;
        kernel.stride = *(uint64_t *)arguments[2];
        kernel.value = *(uint32_t *)arguments[3];
        kernel.result = *(uint64_t *)arguments[4];
    }
    return submit(stream, &kernel);
}
