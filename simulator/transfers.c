/* Pinned host memory, and the typed copies and memsets, in terms of the general ones. */
#include "sim.h"

#include <search.h>
#include <stdlib.h>

static void *pinned;

static interval *pinned_at(uint64_t address) {
    interval **node = tfind(&(interval){address, 1}, &pinned, interval_compare);
    return node ? *node : NULL;
}

bool is_pinned(uint64_t address, uint64_t size) {
    const interval *range = pinned_at(address);
    return range && address + size <= range->address + range->size;
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    CALL;
    (void)flags;
    DEMAND(size);
    if (posix_memalign(pointer, 4096, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    interval *range = sim_calloc(sizeof *range);
    *range = (interval){(uintptr_t)*pointer, size};
    tsearch(range, &pinned, interval_compare);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) {
    CUcontext context;
    CALL;
    CHECK(current_context(&context));
    CHECK(context_wait(context));
    interval *range = pinned_at((uintptr_t)pointer);
    DEMAND(range && range->address == (uintptr_t)pointer);
    tdelete(range, &pinned, interval_compare);
    free(range);
    free(pointer);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
    return cuMemcpyAsync(target, (CUdeviceptr)source, size, stream);
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
    /* A copy reads host memory when it is submitted, and earlier work may write pinned memory. */
    sim_lock();
    bool from_host = is_pinned(source, size);
    sim_unlock();
    if (from_host) CHECK(cuStreamSynchronize(stream));
    return cuMemcpyAsync((CUdeviceptr)target, source, size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    return cuMemcpyAsync(target, source, size, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t size) {
    CHECK(cuMemcpyHtoDAsync(target, source, size, NULL));
    return cuStreamSynchronize(NULL);
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
    return cuMemcpyDtoHAsync(target, source, size, NULL);
}

/* A word of unequal bytes is staged on the host, since a memset holds one byte. */
CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
    if (value == (value & 0xff) * 0x01010101U || config.bytes != BYTES_ALL)
        return cuMemsetD8Async(target, (unsigned char)value, count * sizeof value, stream);
    unsigned *words = sim_calloc((count + 1) * sizeof value);
    for (size_t i = 0; i < count; i++) words[i] = value;
    CUresult result = cuMemcpyHtoDAsync(target, words, count * sizeof value, stream);
    free(words);
    return result;
}
