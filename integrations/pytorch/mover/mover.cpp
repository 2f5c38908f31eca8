// PyTorch's side of snug_moves.h. It is compiled and loaded when a job first overflows.
//
// No saved-tensor hook is used, since one would turn off the check for in-place changes, and clash
// with torch.func and with the program's own hooks. A callback before each operator follows its
// arguments to autograd's nodes instead, for as long as a device is short of room.
#include "prepare.h"
#include "saved_graph.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>

namespace snug {

static thread_local bool is_inside = false; // this thread holds the mover's mutex

class Mover {
  public:
    void (*adopt)(void *) = nullptr;

    // Runs `act` as the only thread. A destructor that it sets off may run Python, and come back
    // here.
    template <typename Act> void alone(Act act) {
        if (is_inside || snug_is_forked()) return;
        std::lock_guard lock(mutex_);
        is_inside = true;
        auto leave = c10::make_scope_exit([] { is_inside = false; });
        act();
    }

    bool on_shortage(int device, size_t size, bool has_failed,
                     at::RecordFunctionCallback callback) {
        bool trains = c10::GradMode::is_enabled() || torch::autograd::get_current_node();
        if (!(devices_ >> device & 1)) {
            if (!trains || !snug_moves_begin(device)) return false;
            if (!devices_) callback_ = at::addGlobalCallback(callback);
            devices_ |= 1ULL << device;
            // What was saved before a device joined has been passed over.
            graph_.forget_nodes();
        }
        graph_.sweep();
        return snug_moves_make_room(device, size, has_failed);
    }

    void before_operator(const at::RecordFunction &call) {
        bool in_backward = static_cast<bool>(torch::autograd::get_current_node());

        note_streams();
        for (const c10::IValue &argument : call.inputs()) {
            if (argument.isTensor()) note_argument(argument.toTensor(), in_backward);
            if (!argument.isList()) continue;
            for (const c10::IValue &each : argument.toListRef())
                if (each.isTensor()) note_argument(each.toTensor(), in_backward);
        }
        if (in_backward) return;
        graph_.sweep();
        for_devices(snug_moves_forward);
        stop_if_over();
    }

    void before_node(const NodePtr &node) {
        note_streams();
        graph_.discover(node, true);
        graph_.sweep();
        for_devices([&](int device) {
            std::vector<SavedStorage *> storages = saved_by(*node, device);
            std::vector<snug_saved *> needed;
            needed.reserve(storages.size());
            for (SavedStorage *storage : storages) needed.push_back(storage->saved);
            snug_moves_backward(device, needed.data(), needed.size());
            for (SavedStorage *storage : storages) hold_still(*storage);
        });
    }

    bool is_watching() const { return devices_; }

  private:
    template <typename Visit> void for_devices(Visit visit) {
        for (uint64_t rest = devices_; rest; rest &= rest - 1) visit(__builtin_ctzll(rest));
    }

    static void hold_still(SavedStorage &storage) {
        snug_saved_hold_still(storage.saved);
        storage.unseal();
    }

    void note_argument(const at::Tensor &tensor, bool in_backward) {
        if (SavedStorage *storage = graph_.find(tensor)) hold_still(*storage);
        const NodePtr *node = in_backward ? nullptr : node_of(tensor);
        if (!node) return;
        // The newest node may be yet to save its result: under a dispatch mode that takes
        // operators.
        if ((*node)->sequence_nr() + 1 != at::sequence_number::peek())
            return graph_.discover(*node, false);
        for (const auto &edge : (*node)->next_edges())
            if (edge.function) graph_.discover(edge.function, false);
    }

    // PyTorch never destroys its own streams. An external one's id is its handle.
    void note_streams() {
        for_devices([&](int device) {
            auto stream = c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device));
            if (std::exchange(last_streams_.at(device), stream.stream()) == stream.stream()) return;
            bool is_external =
                stream.id() && stream.id() == reinterpret_cast<intptr_t>(stream.stream());
            snug_moves_note_stream(device, stream.stream(), !is_external);
        });
    }

    std::vector<SavedStorage *> saved_by(Node &node, int device) {
        std::vector<SavedStorage *> storages;
        std::unique_lock lock(mutex_of(node), std::try_to_lock);
        if (!lock) return storages;
        for_saved_tensors(node, [&](const at::Tensor &tensor) {
            SavedStorage *storage = graph_.find(tensor);
            if (storage && tensor.device().index() == device) storages.push_back(storage);
        });
        return storages;
    }

    void stop_if_over() {
        for_devices([&](int device) {
            if (snug_moves_are_over(device)) devices_ &= ~(1ULL << device);
        });
        if (devices_) return;
        at::removeCallback(callback_);
        graph_.clear();
    }

    MutexBeforeGil mutex_; // guards all below, and makes the calls into the core one at a time
    uint64_t devices_ = 0; // bit d: device d is short of room
    at::CallbackHandle callback_ = 0;
    std::array<cudaStream_t, 64> last_streams_{};
    SavedGraph graph_;
};

static Mover *mover; // never destroyed, since operators may run at any point of exit

static std::unique_ptr<at::ObserverContext> before(const at::RecordFunction &call) {
    mover->alone([&] {
        if (!mover->is_watching()) return;
        if (call.scope() != at::RecordScope::BACKWARD_FUNCTION) return mover->before_operator(call);
        if (NodePtr node = torch::autograd::get_current_node()) mover->before_node(node);
    });
    return nullptr;
}

// No exception may cross the core's frames. Whatever has failed, the block stays where it is.
template <typename Act> static bool without_throwing(Act act) {
    try {
        return act();
    } catch (const std::exception &error) {
        std::fprintf(stderr, "snug: a saved activation was not moved: %s\n", error.what());
        return false;
    }
}

static bool on_shortage(int device, size_t size, bool has_failed) {
    auto callback = at::RecordFunctionCallback(before).needsInputs(true).scopes(
        {at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION});
    return without_throwing([&] {
        bool freed = false;
        mover->alone([&] { freed = mover->on_shortage(device, size, has_failed, callback); });
        return freed;
    });
}

static bool seal(void *owner) {
    return without_throwing([&] { return static_cast<SavedStorage *>(owner)->seal(); });
}

static bool repoint(void *owner, void *block) {
    return without_throwing(
        [&] { return static_cast<SavedStorage *>(owner)->repoint(block, mover->adopt); });
}

} // namespace snug

void snug_torch_start_moving(void (*adopt)(void *)) {
    static const snug_mover calls{snug::on_shortage, snug::seal, snug::repoint};
    if (!snug::mover) snug::mover = new snug::Mover;
    snug::mover->adopt = adopt;
    snug_set_mover(&calls);
}
