// torch_memory_saver is preloaded in front of cudaMalloc, and can pause only what comes from there.
// Its regions are pools, so while it is in the process pools get their segments from cudaMalloc.
#pragma once

#include "support.hpp"

#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <cstring>

namespace snug {

class MemorySaver {
  public:
    // Under TMS_INIT_ENABLE the whole program is a region, so all other blocks go to this pool.
    static constexpr MempoolId_t kWholeProgram{~0ULL, 0};

    MemorySaver() : present_(snug_library_is_loaded("*/torch_memory_saver_hook_mode_preload*")) {
        const char *value = std::getenv("TMS_INIT_ENABLE");
        takes_all_ = present_ && value && *value && std::strchr("1tTyY", *value);
        if (present_)
            std::fprintf(
                stderr,
                "snug: %s come from cudaMalloc, so that torch_memory_saver can pause them\n",
                takes_all_ ? "all tensors" : "memory pools and graphs");
    }

    bool takes_all() const { return takes_all_; }

    // For a pool that has no allocator of its own.
    snug_pool_source source() const {
        return present_ ? snug_pool_source{allocate, release, nullptr} : snug_pool_source{};
    }

  private:
    static void *allocate(void *, size_t size, void *) noexcept {
        c10::cuda::CUDAStreamCaptureModeGuard during_capture(cudaStreamCaptureModeRelaxed);
        void *ptr;
        if (cudaMalloc(&ptr, size) == cudaSuccess) return ptr;
        (void)cudaGetLastError();
        return nullptr;
    }

    static void release(void *, void *ptr, size_t, void *) noexcept {
        C10_CUDA_CHECK_WARN(cudaFree(ptr));
    }

    bool present_, takes_all_;
};

} // namespace snug
