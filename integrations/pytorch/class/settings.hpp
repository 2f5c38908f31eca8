// PyTorch's own settings, from PYTORCH_ALLOC_CONF and the like.
#pragma once

#include "support.hpp"

#include <c10/cuda/CUDAAllocatorConfig.h>

#include <cstring>

namespace snug {

// PyTorch reads its variables once, at first need, and checks `backend:` against the allocator that
// is in charge at that moment. So its own must be in charge during this call.
inline void read_settings() { (void)CUDAAllocatorConfig::pinned_use_cuda_host_register(); }

inline bool settings_name_a_backend() {
    for (const char *name : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"})
        if (const char *value = std::getenv(name); value && std::strstr(value, "backend"))
            return true;
    return false;
}

inline bool settings_forbid_caching() {
    return c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true;
}

inline double settings_fraction() {
#if TORCH_SINCE(10)
    return CUDAAllocatorConfig::per_process_memory_fraction();
#else
    return 1;
#endif
}

// A snapshot repeats the settings, and programs read them back from it.
inline AllocatorConfigInfo settings_for_snapshot() {
#if TORCH_SINCE(10)
    using Common = c10::CachingAllocator::AcceleratorAllocatorConfig;
#else
    using Common = CUDAAllocatorConfig;
#endif
    AllocatorConfigInfo info{};
    info.garbage_collection_threshold = Common::garbage_collection_threshold();
    info.max_split_size = Common::max_split_size();
    info.last_allocator_settings = Common::last_allocator_settings();
    info.roundup_power2_divisions = Common::roundup_power2_divisions();
    info.pinned_num_register_threads = CUDAAllocatorConfig::pinned_num_register_threads();
    info.release_lock_on_malloc = CUDAAllocatorConfig::release_lock_on_cudamalloc();
    info.pinned_use_host_register = CUDAAllocatorConfig::pinned_use_cuda_host_register();
#if TORCH_SINCE(10) // CUDA's own getter is always false outside PyTorch's build
    info.expandable_segments = Common::use_expandable_segments();
    info.graph_capture_record_stream_reuse =
        CUDAAllocatorConfig::graph_capture_record_stream_reuse();
#endif
#if TORCH_SINCE(16)
    info.max_round_threshold = Common::pinned_max_round_threshold();
    info.max_cached_size = Common::pinned_max_cached_size();
#endif
    return info;
}

} // namespace snug
