// The nodes of autograd's graphs that have been seen, and the storages that they have saved.
#pragma once

#include "saved_storage.hpp"

#include <algorithm>

namespace snug {

class SavedGraph {
  public:
    // Reports the saves of this node and of all new ones behind it, oldest first. The caller keeps
    // the node alive, and so all of those.
    void discover(const NodePtr &root, bool in_backward) {
        if (!remember(root)) return;
        std::vector<const NodePtr *> found{&root};
        for (size_t i = 0; i < found.size(); i++)
            for (const auto &edge : (*found[i])->next_edges())
                if (edge.function && remember(edge.function)) found.push_back(&edge.function);
        std::sort(found.begin(), found.end(), [](const NodePtr *one, const NodePtr *other) {
            return (*one)->sequence_nr() < (*other)->sequence_nr();
        });
        for (const NodePtr *node : found) report_saves(*node, in_backward);
    }

    SavedStorage *find(const at::Tensor &tensor) {
        auto found = storages_.find(storage_of(tensor));
        return found == storages_.end() ? nullptr : &found->second;
    }

    // Forgets what has died. This takes time linear in all that is known, so most calls do nothing.
    void sweep() {
        if (calls_since_sweep_++ < (nodes_.size() + storages_.size()) / kSweepShare) return;
        calls_since_sweep_ = 0;
        erase_where(nodes_, [](const WeakNode &node) { return node.expired(); });
        erase_where(storages_, [](const SavedStorage &storage) { return storage.is_gone(); });
    }

    void forget_nodes() { nodes_.clear(); }
    void clear() { nodes_.clear(), storages_.clear(); }

  private:
    static constexpr size_t kSweepShare = 64;

    template <typename Map, typename Test> static void erase_where(Map &map, Test test) {
        for (auto each = map.begin(); each != map.end();)
            each = test(each->second) ? map.erase(each) : std::next(each);
    }

    // Whether the node is new. It may have the address of one that has died.
    bool remember(const NodePtr &node) {
        auto found = nodes_.find(node.get());
        if (found != nodes_.end() && !found->second.expired()) return false;
        nodes_.insert_or_assign(node.get(), weaken(node));
        return true;
    }

    static bool is_parameter(const at::Tensor &tensor) {
        const at::TensorBase &base = tensor.is_view() ? tensor._base() : tensor;
        auto *meta = torch::autograd::impl::get_autograd_meta(base);
        return meta && meta->requires_grad_ && !meta->grad_fn_;
    }

    // A save that is missed here leaves a reference unexplained, so its storage never moves.
    void report_saves(const NodePtr &node, bool in_backward) {
        std::unique_lock lock(mutex_of(*node), std::try_to_lock);
        if (!lock) return;
        for_saved_tensors(*node, [&](const at::Tensor &tensor) {
            c10::StorageImpl *key = storage_of(tensor);
            if (!key || is_parameter(tensor)) return;
            // The weak reference in an entry keeps its address from being used again.
            SavedStorage &storage =
                storages_.try_emplace(key, tensor.unsafeGetTensorImpl()->unsafe_storage())
                    .first->second;
            snug_saved_note(tensor.device().index(), storage.block(), &storage, in_backward,
                            &storage.saved);
            if (storage.saved)
                storage.add_saver(node);
            else
                storages_.erase(key);
        });
    }

    std::unordered_map<const Node *, WeakNode> nodes_;
    std::unordered_map<const c10::StorageImpl *, SavedStorage> storages_;
    size_t calls_since_sweep_ = 0;
};

} // namespace snug
