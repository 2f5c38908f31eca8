// The heap as PyTorch's snapshots describe it: segments, and what changes between two sets of them.
#pragma once

#include "support.hpp"

#include <algorithm>
#include <map>

namespace snug {

// Whether `range` lengthens the segment that `previous` ends. A segment is a backed stretch of one
// pool, and within a pool of one stream.
inline bool continues_segment(const snug_range &previous, const snug_range &range) {
    return static_cast<char *>(previous.ptr) + previous.size == range.ptr &&
           previous.region == range.region && pool_of(previous) == pool_of(range) &&
           (pool_of(range) == kNoPool || previous.stream == range.stream);
}

// The heap's memory passes between streams, so its segments are shown on the default one.
inline void *segment_stream(const snug_range &range) {
    return pool_of(range) == kNoPool ? nullptr : range.stream;
}

// One device's segments. snug reports no mapping, so the history compares layouts instead.
class Layout {
  public:
    Layout() = default;

    explicit Layout(const std::vector<snug_range> &ranges) {
        snug_range *last = nullptr;
        for (snug_range range : ranges) {
            if (range.state == SNUG_RANGE_UNBACKED) continue;
            range.stream = segment_stream(range), range.requested = 0;
            if (last && continues_segment(*last, range))
                last->size += range.size;
            else
                last = &(segments_[start_of(range)] = range);
        }
    }

    bool covers(const snug_range &block) const {
        bool covered = true;
        for_parts_outside(block, [&](const snug_range &) { covered = false; });
        return covered;
    }

    // Visits the stretches that this layout has and `other` lacks, or gives to another owner.
    template <typename Visit> void for_parts_not_in(const Layout &other, Visit visit) const {
        for (const auto &[start, segment] : segments_) other.for_parts_outside(segment, visit);
    }

  private:
    static uintptr_t start_of(const snug_range &range) {
        return reinterpret_cast<uintptr_t>(range.ptr);
    }

    template <typename Visit> void for_parts_outside(snug_range part, Visit visit) const {
        uintptr_t at = start_of(part), end = at + part.size;
        auto visit_up_to = [&](uintptr_t stop) {
            if (stop <= at) return;
            part.ptr = reinterpret_cast<void *>(at), part.size = stop - at;
            visit(part);
        };
        auto next = segments_.upper_bound(at);
        if (next != segments_.begin()) --next;
        for (; next != segments_.end() && next->first < end; ++next) {
            const snug_range &own = next->second;
            if (own.region != part.region || pool_of(own) != pool_of(part) ||
                own.stream != segment_stream(part))
                continue;
            visit_up_to(next->first);
            at = std::max(at, next->first + own.size);
        }
        visit_up_to(end);
    }

    std::map<uintptr_t, snug_range> segments_;
};

} // namespace snug
