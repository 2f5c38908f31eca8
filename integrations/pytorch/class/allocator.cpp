// PyTorch's allocator interface, translated to snug's calls. Compiled against the installed
// PyTorch.
#include "backward.hpp"
#include "memory_saver.hpp"
#include "observers.hpp"
#include "routes.hpp"
#include "segments.hpp"
#include "statistics.hpp"

#include <c10/cuda/CUDAGuard.h>

#include <array>
#include <cstring>

namespace snug {

static void delete_block(void *ptr);
static void delete_uncached(void *ptr);
static void observe_segment(TraceEntry::Action action, const snug_range &segment);

constexpr int kMostPeers = 8;

struct Checkpoint : AllocatorState {
    MempoolId_t pool;
    std::vector<snug_range> blocks;
};

class Allocator final : public CUDAAllocator {
  public:
    // ---- Blocks

    c10::DataPtr allocate(size_t size) override {
        DeviceIndex device = current_device();
        void *ptr = size ? take(size, device, c10::cuda::getCurrentCUDAStream(device)) : nullptr;
        return wrap(ptr, device, Allocator::raw_deleter());
    }

    void *raw_alloc(size_t size) override { return allocate(size).release_context(); }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        DeviceIndex device = current_device();
        auto current = c10::cuda::getCurrentCUDAStream(device);
        if (!size) return nullptr;
        return take(size, device,
                    current.stream() == stream ? current
                                               : c10::cuda::getStreamFromExternal(stream, device));
    }

    void raw_delete(void *ptr) override { check(give_back(ptr, caches())); }
    c10::DeleterFnPtr raw_deleter() const override {
        return caches() ? delete_block : delete_uncached;
    }

    snug_status give_back(void *ptr, bool cache) {
        if (C10_UNLIKELY(observers_.is_watched())) observers_.report_free(ptr);
        if (C10_LIKELY(cache)) return snug_free_eventually(ptr);
        snug_status status = snug_free_uncached(ptr);
        return status == SNUG_ERROR_CAPTURE ? snug_free_eventually(ptr) : status;
    }

    void recordStream(const c10::DataPtr &ptr, c10::cuda::CUDAStream stream) override {
        snug_range block;
        bool is_ours = ptr.get_deleter() == delete_block || ptr.get_deleter() == delete_uncached;
        if (!is_ours || snug_describe(ptr.get(), &block) != SNUG_OK) return;
        vouch(static_cast<DeviceIndex>(block.device), stream);
        check(snug_record_stream(ptr.get(), stream.stream()));
    }

    void *getBaseAllocation(void *ptr, size_t *size) override {
        snug_range block;
        check(snug_describe(ptr, &block));
        if (size) *size = block.size;
        return ptr;
    }

    void copy_data(void *target, const void *source, size_t size) const override {
        C10_CUDA_CHECK(cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice,
                                       c10::cuda::getCurrentCUDAStream()));
    }

    // ---- Devices

    // A script may set PyTorch's variables up to here.
    void init(int device_count) override {
        allocator.store(replaced_);
        auto restore = c10::make_scope_exit([this] { allocator.store(this); });
        read_settings();
        default_fraction_ = settings_fraction();
        never_caches_ = settings_forbid_caching();
        device_count_ = device_count;
    }

    bool initialized() override { return device_count_ > 0; }
    std::string name() override { return "snug"; }
    void enable(bool value) override { enabled_ = value; }
    bool isEnabled() const override { return enabled_; }

    double getMemoryFraction(DeviceIndex device) override {
        return fractions_.at(device).value_or(default_fraction_);
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override {
        check_trimmed(snug_account_set_fraction(kAccount, device, fraction));
        fractions_.at(device) = fraction;
    }

    // A MemPool that is dropped names itself.
    void emptyCache(MempoolId_t pool) override {
        for_devices_in_use([&](DeviceIndex device) {
            pool == kNoPool ? empty(device) : check_trimmed(snug_pool_empty(device, pool_id(pool)));
        });
        observers_.history.note_segments();
    }

    void cacheInfo(DeviceIndex device, size_t *largest) override {
        prepare(device);
        check(snug_account_room(kAccount, device, largest));
    }

    void enablePeerAccess(DeviceIndex device, DeviceIndex accessed) override {
        prepare(device), prepare(accessed);
        c10::cuda::CUDAGuard guard(device);
        cudaError_t error = cudaDeviceEnablePeerAccess(accessed, 0);
        if (error == cudaErrorPeerAccessAlreadyEnabled)
            (void)cudaGetLastError();
        else
            C10_CUDA_CHECK(error);
        check(snug_connect_peers(device, accessed));
    }

    cudaError_t memcpyAsync(void *target, int target_device, const void *source, int source_device,
                            size_t size, cudaStream_t stream, bool peer_access) override {
        if (target_device == source_device ||
            (peer_access && snug_has_peer_access(target_device, source_device)))
            return cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(target, target_device, source, source_device, size, stream);
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex device) override {
        return statistics_of(device);
    }
    void resetAccumulatedStats(DeviceIndex device) override {
        check(snug_account_reset(kAccount, device, false));
    }
    void resetPeakStats(DeviceIndex device) override {
        check(snug_account_reset(kAccount, device, true));
    }

    // ---- Pools. Destructors end and release them, so a forked child may neither throw nor lock.

    void beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                             std::function<bool(cudaStream_t)> filter) override {
        auto stream = c10::cuda::getCurrentCUDAStream(device);
        prepare(device), vouch(device, stream);
        retain(device, pool, nullptr);
        check(snug_pool_begin(device, stream.stream()));
        routes_.begin({device, pool}, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override {
        if (snug_is_forked()) return;
        routes_.end({device, pool});
        check(snug_pool_end(device));
    }

    void releasePool(DeviceIndex device, MempoolId_t pool) override {
        if (snug_is_forked()) return;
        check(snug_pool_release(device, pool_id(pool)));
        if (!getPoolUseCount(device, pool)) routes_.forget({device, pool});
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override {
        if (snug_is_forked()) return 1; // the caller's own reference
        int count;
        check(snug_pool_references(device, pool_id(pool), &count));
        return count;
    }

#if TORCH_SINCE(11)
    void createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                            std::shared_ptr<CUDAAllocator> users) override {
        retain(device, pool, std::move(users));
    }
    void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool use) override {
        if (!snug_is_forked()) routes_.set_reserve({device, pool}, use);
    }
#else
    void createOrIncrefPool(DeviceIndex device, MempoolId_t pool, CUDAAllocator *users) override {
        retain(device, pool, {std::shared_ptr<void>(), users});
    }
    void setUseOnOOM(DeviceIndex device, MempoolId_t pool) override {
        routes_.set_reserve({device, pool}, true);
    }
#endif

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                  const std::unordered_set<void *> &expected) override {
        auto blocks = blocks_of(device, pool);
        auto is_expected = [&](const snug_range &block) { return expected.count(block.ptr); };
        return blocks.size() == expected.size() &&
               std::all_of(blocks.begin(), blocks.end(), is_expected);
    }

    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device,
                                                       MempoolId_t pool) override {
        TORCH_CHECK(getPoolUseCount(device, pool), "Could not find pool of id");
        auto checkpoint = std::make_shared<Checkpoint>();
        checkpoint->pool = pool;
        checkpoint->blocks = blocks_of(device, pool);
        return checkpoint;
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override {
        auto &checkpoint = dynamic_cast<Checkpoint &>(*state);
        CheckpointDelta delta;
        for (const auto &block : blocks_of(device, checkpoint.pool)) {
            check(give_back(block.ptr, true));
            delta.ptrs_freed.push_back(block.ptr);
        }
        for (auto block : checkpoint.blocks) {
            check(snug_pool_alloc(kAccount, &block.ptr, block.requested, device, block.stream,
                                  block.pool, SNUG_POOL_AT));
            delta.dataptrs_allocd.push_back(wrap(block.ptr, device));
            if (observers_.is_watched()) observers_.report_alloc(block.ptr);
        }
        return delta;
    }

    // ---- Other processes

    ShareableHandle shareIpcHandle(void *ptr) override {
        snug_ticket ticket;
        check(snug_share(ptr, &ticket));
        return {0, std::string(reinterpret_cast<const char *>(&ticket), sizeof ticket)};
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        snug_ticket ticket;
        TORCH_CHECK(handle.size() == sizeof ticket,
                    "snug: this tensor was shared by a process that does not run on snug");
        std::memcpy(&ticket, handle.data(), sizeof ticket);
        void *ptr;
        DeviceIndex device = current_device();
        prepare(device);
        check(snug_open_shared(&ticket, device, &ptr));
        return {ptr, [device](void *opened) { (void)snug_close_shared(device, opened); }};
    }

    // ---- Observers

    Observers &observers() { return observers_; }

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
        observers_.attach(std::move(observer));
    }

    // Trackers hear only of a MemPool's own segments: snug's may move, so none may be registered.
    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
        observers_.track(std::move(tracker));
    }

    bool isHistoryEnabled() override { return observers_.history.enabled(); }
    void pushCompileContext(std::string &context) override {
        History::compile_contexts.push_back(context);
    }

    void popCompileContext() override {
        if (!History::compile_contexts.empty()) History::compile_contexts.pop_back();
    }

    void
    recordAnnotation(const std::vector<std::pair<std::string, std::string>> &metadata) override {
        if (observers_.history.enabled()) observers_.history.annotate(current_device(), metadata);
    }

#if TORCH_SINCE(11)
    void recordHistory(bool enabled, CreateContextFn recorder, size_t entries, RecordContext when,
                       bool clear, const std::vector<std::string> &skipped) override {
        observers_.history.configure(enabled, recorder, entries, when, clear, skipped);
    }

    SnapshotInfo snapshot(MempoolId_t pool, bool with_traces) override {
        auto taken = observers_.history.snapshot(device_count_, pool, with_traces);
        for (auto &segment : taken.segments)
            segment.registration_counter =
                segments_.order_of(reinterpret_cast<void *>(segment.address));
        return taken;
    }
#else
    void recordHistory(bool enabled, CreateContextFn recorder, size_t entries, RecordContext when,
                       bool clear) override {
        observers_.history.configure(enabled, recorder, entries, when, clear, {});
    }

    SnapshotInfo snapshot(MempoolId_t pool) override {
        return observers_.history.snapshot(device_count_, pool, true);
    }
#endif

#if TORCH_SINCE(10)
    void setNoSplit(DeviceIndex device, MempoolId_t pool) override {
        routes_.set_unsplit({device, pool});
    }
    void setUserMetadata(const std::string &metadata) override {
        History::user_metadata = metadata;
    }
    std::string getUserMetadata() override { return History::user_metadata; }
    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override { return {}; }
#endif
#if TORCH_SINCE(12)
    Context getContextForPointer(const void *ptr) override {
        return observers_.history.context_of(ptr);
    }
    // snug rejects nothing ahead of time, so there is nothing for this observer to hear.
    void attachOomRejectionObserver(OomRejectionObserver) override {}
#endif
#if TORCH_SINCE(13)
    c10::DataPtr allocateWithAddress(size_t size, void *ptr) override {
        DeviceIndex device = current_device();
        cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device).stream();
        auto route = routes_.find(device, stream);
        TORCH_CHECK(route, "snug: allocating at a given address needs an active memory pool");
        check(snug_pool_alloc(kAccount, &ptr, size, device, stream, pool_id(route->first),
                              SNUG_POOL_AT));
        if (observers_.is_watched()) observers_.report_alloc(ptr);
        return wrap(ptr, device);
    }
#endif
#if TORCH_SINCE(14)
    bool supportsUserMetadata() override { return true; }
#endif
#if TORCH_SINCE(16)
    void annotateMemory(const void *ptr, const std::string &text) override {
        snug_range block;
        check(snug_describe(ptr, &block));
        History &history = observers_.history;
        Context context = history.gather(RecordContext::ALLOC);
        std::string usual = std::exchange(History::user_metadata, text);
        history.note(TraceEntry::ANNOTATE, block, context);
        History::user_metadata = std::move(usual);
    }
#endif

    // Something other than init() may be the first to read the settings.
    Allocator() {
        if (settings_name_a_backend()) read_settings();
    }

  private:
    static DeviceIndex current_device() {
        DeviceIndex device;
        C10_CUDA_CHECK(c10::cuda::GetDevice(&device));
        return device;
    }

    // A pool keeps its memory in any case.
    bool caches() const {
        return C10_LIKELY(enabled_.load(std::memory_order_relaxed) && !never_caches_) ||
               routes_.any();
    }

    static c10::DataPtr wrap(void *ptr, DeviceIndex device,
                             c10::DeleterFnPtr deleter = delete_block) {
        return {ptr, ptr, deleter, c10::Device(c10::kCUDA, device)};
    }

    static void check_trimmed(snug_status status) {
        check(status == SNUG_ERROR_TIMEOUT ? SNUG_OK : status);
    }

    // PyTorch never destroys its own streams. An external one's id is its handle.
    static void vouch(DeviceIndex device, c10::cuda::CUDAStream stream) {
        if (stream.id() == reinterpret_cast<intptr_t>(stream.stream())) return;
        check(snug_vouch_for_stream(device, stream.stream()));
    }

    static std::vector<snug_range> blocks_of(DeviceIndex device, MempoolId_t pool) {
        auto blocks = ranges_of(device);
        auto is_other = [&](const snug_range &range) {
            return range.state != SNUG_RANGE_LIVE || pool_of(range) != pool;
        };
        blocks.erase(std::remove_if(blocks.begin(), blocks.end(), is_other), blocks.end());
        return blocks;
    }

    void retain(DeviceIndex device, MempoolId_t pool, std::shared_ptr<CUDAAllocator> users) {
        snug_pool_source source = saver_.source();
        if (users && users.get() != this)
            source = segments_.source_for(device, pool, std::move(users));
        check(snug_pool_retain(device, pool_id(pool), &source));
    }

    // A pool gives memory back only while nothing refers to it.
    void empty(DeviceIndex device) {
        if (!saver_.takes_all()) return check_trimmed(snug_empty_cache(device));
        std::lock_guard lock(whole_program_);
        if (getPoolUseCount(device, MemorySaver::kWholeProgram))
            releasePool(device, MemorySaver::kWholeProgram);
        check_trimmed(snug_empty_cache(device));
    }

    snug_status take_for_memory_saver(void **ptr, size_t size, DeviceIndex device,
                                      cudaStream_t stream) {
        constexpr MempoolId_t pool = MemorySaver::kWholeProgram;
        std::lock_guard lock(whole_program_);
        auto attempt = [&] {
            if (!getPoolUseCount(device, pool)) retain(device, pool, nullptr);
            return snug_pool_alloc(kAccount, ptr, size, device, stream, pool_id(pool),
                                   SNUG_POOL_GROW);
        };
        snug_status status = attempt();
        return status == SNUG_ERROR_OUT_OF_MEMORY ? (empty(device), attempt()) : status;
    }

    void prepare(DeviceIndex device) {
        // A device has room for eight peers. With more, only those that PyTorch asks for get it.
        check(snug_torch_prepare(device, device_count_ <= 1 + kMostPeers));
        if (default_fraction_ < 1 && !fractions_.at(device))
            setMemoryFraction(default_fraction_, device);
        if (!saver_.takes_all()) prepared_ |= 1ULL << device; // this opens the warm path
    }

    void *take(size_t size, DeviceIndex device, c10::cuda::CUDAStream stream) {
        void *ptr = nullptr;
        if (C10_LIKELY(!routes_.any() && prepared_.load(std::memory_order_acquire) >> device & 1))
            ptr = snug_account_alloc_cached(kAccount, size, device, stream.stream());
        if (C10_UNLIKELY(!ptr)) ptr = take_cold(size, device, stream);
        if (C10_UNLIKELY(observers_.is_watched())) observers_.report_alloc(ptr);
        return ptr;
    }

    C10_NOINLINE void *take_cold(size_t size, DeviceIndex device, c10::cuda::CUDAStream stream) {
        TORCH_CHECK_WITH(OutOfMemoryError, size < 1ULL << 60,
                         "CUDA out of memory. Tried to allocate more than 1EB memory.");
        prepare(device), snug_ensure_context(device), vouch(device, stream);
        // Frees the shared tensors that their receivers have let go of.
        for (const auto &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
            c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
        void *ptr = nullptr;
        auto route = routes_.find(device, stream.stream());
        snug_status status = interruptibly([&] {
            if (route)
                return snug_pool_alloc(kAccount, &ptr, size, device, stream.stream(),
                                       pool_id(route->first), route->second);
            if (saver_.takes_all())
                return take_for_memory_saver(&ptr, size, device, stream.stream());
            return snug_account_alloc(kAccount, &ptr, size, device, stream.stream());
        });
        if (status != SNUG_ERROR_OUT_OF_MEMORY) return check(status), ptr;

        std::string explanation = snug_last_error();
        for (const auto &[where, pool] : routes_.reserves())
            if (!route && where == device &&
                snug_pool_alloc(kAccount, &ptr, size, device, stream.stream(), pool_id(pool),
                                SNUG_POOL_CACHED) == SNUG_OK)
                return ptr;
        observers_.report_out_of_memory(size, device, stream.stream());
        C10_THROW_ERROR(OutOfMemoryError, explanation);
    }

    CUDAAllocator *replaced_ = get();
    Routes routes_;
    MemorySaver saver_;
    std::recursive_mutex whole_program_; // keeps the pool of that name from being released in use
    Observers observers_;
    UserSegments segments_{observe_segment};
    std::atomic<uint64_t> prepared_{0};
    std::atomic<int> device_count_{0};
    std::atomic<bool> enabled_{true};
    bool never_caches_ = false;
    double default_fraction_ = 1;
    std::array<std::optional<double>, 64> fractions_;
};

static Allocator *instance; // never destroyed, since tensors may be freed at any point of exit

// A deleter cannot throw. The driver may be gone at exit.
static void mention_failure(snug_status status) {
    if (C10_UNLIKELY(status != SNUG_OK && status != SNUG_ERROR_NO_DRIVER))
        std::fprintf(stderr, "snug: a tensor was not freed: %s\n", snug_last_error());
}

static void delete_block(void *ptr) { mention_failure(instance->give_back(ptr, true)); }
static void delete_uncached(void *ptr) { mention_failure(instance->give_back(ptr, false)); }

static void observe_segment(TraceEntry::Action action, const snug_range &segment) {
    instance->observers().tell_trackers(action, segment);
}

} // namespace snug

const char *snug_torch_install() {
    static std::string reason;
    try {
        if (snug::instance) return nullptr;
        if (snug::get()->initialized())
            return "PyTorch is already using the GPU, or another allocator";
        snug::instance = new snug::Allocator;
        snug::watch_backward();
        snug::allocator.store(snug::instance);
        c10::SetAllocator(c10::kCUDA, snug::instance, UINT8_MAX);
        return nullptr;
    } catch (const c10::Error &error) {
        reason = error.what_without_backtrace();
    } catch (const std::exception &error) {
        reason = error.what();
    }
    return reason.c_str();
}

void snug_torch_adopt(void *ptr) {
    if (snug::instance->observers().is_watched()) snug::instance->observers().report_alloc(ptr);
}
