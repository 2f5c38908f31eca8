// Who hears of blocks and failures: the history, the profiler, and those who attached themselves.
#pragma once

#include "history.hpp"
#include "statistics.hpp"

#include <c10/core/impl/GPUTrace.h>

namespace snug {

class Observers {
  public:
    History history;

    void attach(OutOfMemoryObserver observer) {
        std::lock_guard lock(mutex_);
        of_failures_.push_back(std::move(observer));
    }

    void track(AllocatorTraceTracker tracker) {
        std::lock_guard lock(mutex_);
        trackers_.push_back(std::move(tracker));
    }

    bool is_watched() const {
        return history.enabled() || c10::memoryProfilingEnabled() ||
               c10::impl::GPUTrace::get_trace();
    }

    C10_NOINLINE void report_alloc(void *ptr) {
        snug_range block;
        check(snug_describe(ptr, &block));
        if (history.enabled()) history.allocated(block, history.gather(RecordContext::STATE));
        report(block, 1);
    }

    C10_NOINLINE void report_free(void *ptr) {
        snug_range block;
        if (snug_describe(ptr, &block) != SNUG_OK) return;
        if (history.enabled()) history.freed(block, history.gather(RecordContext::ALL));
        report(block, -1);
    }

    void report_out_of_memory(size_t size, DeviceIndex device, cudaStream_t stream) {
        size_t free_bytes = 0, total = 0;
        C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total));
        snug_range request{};
        request.ptr = reinterpret_cast<void *>(free_bytes), request.size = size,
        request.stream = stream, request.device = static_cast<uint8_t>(device);
        history.note(TraceEntry::OOM, request, history.gather(RecordContext::ALLOC));
        auto figures = figures_of(device);
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size),
                                         figures.live[SNUG_ALL_SIZES].bytes.current,
                                         figures.held.current, c10::Device(c10::kCUDA, device));
        for (const auto &observer : copy_of(of_failures_))
            observer(device, size, std::min<size_t>(total, figures.limit), free_bytes);
    }

    void tell_trackers(TraceEntry::Action action, const snug_range &segment) {
        for (const auto &tracker : copy_of(trackers_)) tracker(History::entry(action, segment));
    }

  private:
    template <typename Items> Items copy_of(const Items &items) {
        std::lock_guard lock(mutex_);
        return items;
    }

    // `sign` is 1 for a block that has just been allocated, and -1 for one about to be freed.
    static void report(const snug_range &block, int64_t sign) {
        auto device = static_cast<DeviceIndex>(block.device);
        auto figures = figures_of(device);
        c10::reportMemoryUsageToProfiler(block.ptr, sign * static_cast<int64_t>(block.size),
                                         figures.live[SNUG_ALL_SIZES].bytes.current -
                                             (sign < 0 ? block.size : 0),
                                         figures.held.current, c10::Device(c10::kCUDA, device));
        auto *tracer = c10::impl::GPUTrace::get_trace();
        auto address = reinterpret_cast<uintptr_t>(block.ptr);
        if (tracer && sign > 0) (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address);
        if (tracer && sign < 0) (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }

    std::mutex mutex_; // guards the two below
    std::vector<OutOfMemoryObserver> of_failures_;
    std::vector<AllocatorTraceTracker> trackers_;
};

} // namespace snug
