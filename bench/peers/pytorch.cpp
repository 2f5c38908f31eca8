// PyTorch's current allocator, from the installed package, behind snug's C calls. That is its own,
// unless the process has put snug in charge.
#include "snug_framework.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <string>

namespace allocator = c10::cuda::CUDACachingAllocator;

namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*answer)(DeviceIndex));
}

static thread_local std::string last_error;

const char *snug_last_error(void) { return last_error.c_str(); }

// The benchmarks call this before all else.
snug_status snug_vouch_for_stream(int, void *) {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    allocator::init(c10::cuda::device_count());
    return SNUG_OK;
}

snug_status snug_alloc(void **ptr, size_t size, int, void *stream) {
    try {
        *ptr = allocator::raw_alloc_with_stream(size, static_cast<cudaStream_t>(stream));
        return SNUG_OK;
    } catch (const c10::OutOfMemoryError &error) {
        last_error = error.what_without_backtrace();
        return SNUG_ERROR_OUT_OF_MEMORY;
    }
}

// From here on all blocks come from the pool.
snug_status snug_pool_retain(int, snug_pool_id id, const snug_pool_source *) {
    allocator::beginAllocateToPool(0, {id.first, id.second}, [](cudaStream_t) { return true; });
    return SNUG_OK;
}

snug_status snug_pool_alloc(snug_account, void **ptr, size_t size, int device, void *stream,
                            snug_pool_id, snug_pool_mode) {
    return snug_alloc(ptr, size, device, stream);
}

snug_status snug_free(void *ptr) {
    allocator::raw_delete(ptr);
    return SNUG_OK;
}

snug_status snug_record_stream(void *ptr, void *stream) {
    c10::DataPtr block(ptr, ptr, allocator::get()->raw_deleter(), c10::Device(c10::kCUDA, 0));
    allocator::recordStream(block,
                            c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(stream), 0));
    block.release_context();
    return SNUG_OK;
}

snug_status snug_trim(int, size_t) {
    allocator::emptyCache();
    return SNUG_OK;
}
