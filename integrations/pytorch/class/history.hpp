// Memory history and snapshots, in the form that PyTorch's viewer opens.
#pragma once

#include "layout.hpp"
#include "settings.hpp"
#include "statistics.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

namespace snug {

class History {
  public:
    bool enabled() const { return enabled_.load(std::memory_order_relaxed) && !snug_is_forked(); }

    void configure(bool enabled, CreateContextFn recorder, size_t entries, RecordContext when,
                   bool clear, const std::vector<std::string> &skipped) {
        std::lock_guard lock(mutex_);
        recorder_ = enabled ? recorder : nullptr;
        when_ = enabled ? when : RecordContext::NEVER;
        capacity_ = std::max<size_t>(entries, 1);
        skipped_.clear();
#if TORCH_SINCE(11)
        for (const auto &name : skipped)
            skipped_.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
#endif
        if (clear || !enabled) traces_.clear(), annotations_.clear();
        if (!enabled) contexts_.clear();
        if (enabled && !enabled_) {
            seen_.clear();
            for_devices_in_use([&](DeviceIndex device) { seen_[device] = look_at(device); });
        }
        enabled_ = enabled;
    }

    // Takes the GIL, so no lock may be held.
    Context gather(RecordContext level) const {
        CreateContextFn recorder = recorder_;
        return recorder && when_ >= level ? recorder() : nullptr;
    }

    void allocated(const snug_range &block, const Context &context) {
        std::lock_guard lock(mutex_);
        contexts_[block.ptr] = context;
        Context shown = when_ >= RecordContext::ALLOC ? context : nullptr;
        auto device = static_cast<DeviceIndex>(block.device);
        if (!seen_[device].layout.covers(block) || seen_[device].traffic != traffic_of(device))
            append_segment_changes(device, shown);
        append(TraceEntry::ALLOC, block, shown);
    }

    // For calls that may have returned memory to the driver.
    void note_segments() {
        if (!enabled()) return;
        Context context = gather(RecordContext::ALL);
        std::lock_guard lock(mutex_);
        for_devices_in_use([&](DeviceIndex device) { append_segment_changes(device, context); });
    }

    void freed(const snug_range &block, Context context) {
        std::lock_guard lock(mutex_);
        auto original = contexts_.extract(block.ptr);
        if (!context && original && when_ >= RecordContext::ALLOC) context = original.mapped();
        append(TraceEntry::FREE_REQUESTED, block, context);
        append(TraceEntry::FREE_COMPLETED, block, context);
    }

    void note(TraceEntry::Action action, const snug_range &range, const Context &context) {
        std::lock_guard lock(mutex_);
        append(action, range, context);
    }

    void annotate(DeviceIndex device,
                  const std::vector<std::pair<std::string, std::string>> &metadata) {
        std::lock_guard lock(mutex_);
        auto &annotation = annotations_.emplace_back(device, c10::getApproximateTime());
        for (const auto &[name, value] : metadata) annotation.recordUserMetadata(name, value);
        if (annotations_.size() > capacity_) annotations_.pop_front();
    }

    Context context_of(const void *ptr) {
        std::lock_guard lock(mutex_);
        auto found = contexts_.find(ptr);
        return found == contexts_.end() ? nullptr : found->second;
    }

    SnapshotInfo snapshot(int device_count, MempoolId_t pool, bool with_traces) {
        SnapshotInfo result{};
        result.device_traces.resize(device_count);
        result.config_metadata = settings_for_snapshot();
        if (with_traces) note_segments();
        for_devices_in_use([&](DeviceIndex device) {
            add_segments(result.segments, ranges_of(device), pool);
            if (with_traces && enabled()) result.device_traces.at(device) = trace_of(device);
        });
        std::sort(result.segments.begin(), result.segments.end(),
                  [](const auto &a, const auto &b) { return a.address < b.address; });

        auto to_ns = clock_.makeConverter();
        std::lock_guard lock(mutex_);
        if (with_traces)
            result.external_annotations.assign(annotations_.begin(), annotations_.end());
        for (auto &each : result.external_annotations)
            each.time_.t_ = to_ns(each.time_.approx_t_) / 1000;
        for (auto &trace : result.device_traces)
            for (auto &each : trace) each.time_.t_ = to_ns(each.time_.approx_t_) / 1000;
        return result;
    }

    static TraceEntry entry(TraceEntry::Action action, const snug_range &range,
                            Context context = nullptr) {
        TraceEntry made(
            action, static_cast<DeviceIndex>(range.device), reinterpret_cast<size_t>(range.ptr),
            range.requested ? range.requested : range.size, static_cast<cudaStream_t>(range.stream),
            pool_of(range), c10::getApproximateTime(), std::move(context),
            compile_contexts.empty() ? "N/A" : compile_contexts.back());
#if TORCH_SINCE(10)
        made.user_metadata_ = user_metadata;
#endif
        return made;
    }

    static inline thread_local std::vector<std::string> compile_contexts;
    static inline thread_local std::string user_metadata;

  private:
    void append(TraceEntry::Action action, const snug_range &range, const Context &context) {
        if (!enabled() || std::count(skipped_.begin(), skipped_.end(), action)) return;
        auto &trace = traces_[range.device];
        trace.push_back(entry(action, range, context));
        while (trace.size() > capacity_) trace.pop_front();
    }

    // A device as the history last saw it. `traffic` is the bytes ever taken and returned.
    struct Seen {
        Layout layout;
        uint64_t traffic = 0;
    };

    static uint64_t traffic_of(DeviceIndex device) {
        auto held = figures_of(device).held;
        return held.added + held.removed;
    }

    static Seen look_at(DeviceIndex device) {
        uint64_t traffic = traffic_of(device);
        return {Layout(ranges_of(device)), traffic};
    }

    // The viewer plays a trace backwards, and needs a segment under every block at its time.
    void append_segment_changes(DeviceIndex device, const Context &context) {
        Seen now = look_at(device), &before = seen_[device];
        before.layout.for_parts_not_in(now.layout, [&](const snug_range &part) {
            append(part.segment ? TraceEntry::SEGMENT_FREE : TraceEntry::SEGMENT_UNMAP, part,
                   context);
        });
        now.layout.for_parts_not_in(before.layout, [&](const snug_range &part) {
            append(part.segment ? TraceEntry::SEGMENT_ALLOC : TraceEntry::SEGMENT_MAP, part,
                   context);
        });
        before = std::move(now);
    }

    // As in PyTorch, the mark that a snapshot leaves shows only in later ones.
    std::vector<TraceEntry> trace_of(DeviceIndex device) {
        snug_range mark{};
        mark.device = static_cast<uint8_t>(device);
        mark.size = figures_of(device).live[SNUG_ALL_SIZES].bytes.current;
        std::lock_guard lock(mutex_);
        std::vector<TraceEntry> trace(traces_[device].begin(), traces_[device].end());
        append(TraceEntry::SNAPSHOT, mark, nullptr);
        return trace;
    }

    void add_segments(std::vector<SegmentInfo> &segments, const std::vector<snug_range> &ranges,
                      MempoolId_t only) {
        const snug_range *previous = nullptr;
        for (const auto &range : ranges) {
            if (range.state == SNUG_RANGE_UNBACKED || (only != kNoPool && pool_of(range) != only))
                continue;
            if (!previous || !continues_segment(*previous, range))
                segments.push_back(empty_segment(range));
            add_block(segments.back(), range);
            previous = &range;
        }
    }

    static SegmentInfo empty_segment(const snug_range &first) {
        SegmentInfo segment;
        segment.device = static_cast<DeviceIndex>(first.device);
        segment.address = reinterpret_cast<size_t>(first.ptr);
        segment.stream = static_cast<cudaStream_t>(segment_stream(first));
        segment.is_large = !first.small;
        segment.is_expandable = !first.segment;
        segment.owner_private_pool_id = pool_of(first);
        return segment;
    }

    void add_block(SegmentInfo &segment, const snug_range &range) {
        auto &block = segment.blocks.emplace_back();
        block.size = range.size;
        block.requested_size = range.requested;
        block.allocated = range.state == SNUG_RANGE_LIVE;
        block.active = range.state != SNUG_RANGE_CACHED;
        block.context_when_allocated = context_of(range.ptr);
        segment.total_size += range.size;
        segment.requested_size += range.requested;
        segment.allocated_size += block.allocated ? range.size : 0;
        segment.active_size += block.active ? range.size : 0;
    }

    std::mutex mutex_;
    std::atomic<bool> enabled_{false};
    std::atomic<CreateContextFn> recorder_{nullptr};
    std::atomic<RecordContext> when_{RecordContext::NEVER};
    size_t capacity_ = 1;
    std::vector<TraceEntry::Action> skipped_;
    std::map<int, std::deque<TraceEntry>> traces_;
    std::deque<decltype(SnapshotInfo::external_annotations)::value_type> annotations_;
    std::unordered_map<const void *, Context> contexts_;
    std::map<int, Seen> seen_;
    c10::ApproximateClockToUnixTimeConverter clock_;
};

} // namespace snug
