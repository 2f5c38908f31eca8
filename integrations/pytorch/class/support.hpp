// What every part of the allocator class needs. It compiles against PyTorch 2.8 and later.
#pragma once

#include "common.h"
#include "prepare.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/api/include/torch/version.h>

#define TORCH_SINCE(minor) (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 200 + (minor))

namespace snug {

using namespace c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using MempoolId_t = std::pair<unsigned long long, unsigned long long>; // its namespace has moved
using Context = std::shared_ptr<c10::GatheredContext>;

constexpr snug_account kAccount = SNUG_ACCOUNT_PYTORCH;
constexpr MempoolId_t kNoPool{0, 0};

inline void check(snug_status status) {
    if (status == SNUG_ERROR_INTERRUPTED) snug_torch_throw_interrupt();
    TORCH_CHECK(status == SNUG_OK, "snug: ", snug_last_error());
}

// For a call that may wait for the device without a deadline.
template <typename Call> snug_status interruptibly(Call call) {
    snug_allow_interrupts(true);
    auto end = c10::make_scope_exit([] { snug_allow_interrupts(false); });
    return call();
}

inline snug_pool_id pool_id(MempoolId_t id) { return {id.first, id.second}; }
inline MempoolId_t pool_of(const snug_range &range) {
    return {range.pool.first, range.pool.second};
}

inline std::vector<snug_range> ranges_of(DeviceIndex device) {
    struct Walk {
        std::vector<snug_range> ranges;
        bool complete = true;
    } walk;
    // No exception may cross the C frames, which hold the heap's lock.
    check(snug_walk(
        device,
        [](void *context, const snug_range *range) {
            auto *found = static_cast<Walk *>(context);
            try {
                found->ranges.push_back(*range);
            } catch (const std::bad_alloc &) {
                found->complete = false;
            }
        },
        &walk));
    if (!walk.complete) throw std::bad_alloc();
    return std::move(walk.ranges);
}

template <typename Visit> void for_devices_in_use(Visit visit) {
    for (uint64_t devices = snug_devices_in_use(); devices; devices &= devices - 1)
        visit(static_cast<DeviceIndex>(__builtin_ctzll(devices)));
}

} // namespace snug
