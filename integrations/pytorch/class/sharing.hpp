// Tensors between processes. Mapped memory travels by snug's ticket, and a plain segment by CUDA's
// own handle, as under PyTorch's allocator. The length of a handle tells which it is.
#pragma once

#include "support.hpp"

#include <c10/cuda/CUDAGuard.h>

#include <cstring>
#include <map>
#include <mutex>

namespace snug {

class Sharing {
  public:
    static ShareableHandle share(void *ptr) {
        snug_range block;
        check(snug_describe(ptr, &block));
        if (block.segment && !block.on_host) {
            c10::cuda::CUDAGuard guard(static_cast<DeviceIndex>(block.device));
            cudaIpcMemHandle_t handle;
            C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, block.region));
            return {static_cast<char *>(ptr) - static_cast<char *>(block.region), bytes_of(handle)};
        }
        snug_ticket ticket;
        check(snug_share(ptr, &ticket));
        return {0, bytes_of(ticket)};
    }

    std::shared_ptr<void> open(const std::string &handle, DeviceIndex device) {
        if (handle.size() == sizeof(cudaIpcMemHandle_t)) return open_segment(handle, device);
        TORCH_CHECK(handle.size() == sizeof(snug_ticket),
                    "snug: this tensor was shared by a process that does not run on snug");
        auto ticket = from_bytes<snug_ticket>(handle);
        void *ptr;
        check(snug_open_shared(&ticket, device, &ptr));
        return {ptr, [device](void *opened) { (void)snug_close_shared(device, opened); }};
    }

  private:
    static_assert(sizeof(cudaIpcMemHandle_t) != sizeof(snug_ticket));

    template <typename Plain> static std::string bytes_of(const Plain &value) {
        return {reinterpret_cast<const char *>(&value), sizeof value};
    }

    template <typename Plain> static Plain from_bytes(const std::string &bytes) {
        Plain value;
        std::memcpy(&value, bytes.data(), sizeof value);
        return value;
    }

    // CUDA opens a segment only once in a process, and several tensors may lie in it.
    std::shared_ptr<void> open_segment(const std::string &handle, DeviceIndex device) {
        std::unique_lock lock(mutex_);
        auto found = opened_.find(handle);
        if (found == opened_.end()) {
            void *base;
            C10_CUDA_CHECK(cudaIpcOpenMemHandle(&base, from_bytes<cudaIpcMemHandle_t>(handle),
                                                cudaIpcMemLazyEnablePeerAccess));
            found = opened_.emplace(handle, Opened{base, device, 0}).first;
        }
        found->second.users++;
        lock.unlock();
        return {found->second.base, [this, found](void *) { close_segment(found); }};
    }

    struct Opened {
        void *base;
        DeviceIndex device;
        size_t users;
    };

    void close_segment(std::map<std::string, Opened>::iterator segment) noexcept {
        if (snug_is_forked()) return;
        std::lock_guard lock(mutex_);
        if (--segment->second.users) return;
        try {
            c10::cuda::CUDAGuard guard(segment->second.device);
            C10_CUDA_CHECK(cudaIpcCloseMemHandle(segment->second.base));
        } catch (const c10::Error &error) {
            std::fprintf(stderr, "snug: a shared tensor was not closed: %s\n",
                         error.what_without_backtrace());
        }
        opened_.erase(segment);
    }

    std::mutex mutex_;
    std::map<std::string, Opened> opened_;
};

} // namespace snug
