// One storage that autograd has saved: the proof that nothing else refers to it, and its
// repointing.
#pragma once

#include "autograd.hpp"
#include "python.hpp"
#include "seal.hpp"
#include "snug_moves.h"

#include <c10/cuda/CUDACachingAllocator.h>

namespace snug {

// Whether the count includes one reference from a Python object that Python itself has let go of.
// Before PyTorch 2.10 such an object counts for nothing. The GIL is held.
template <typename Impl>
auto idle_wrappers(const Impl &impl, int)
    -> decltype(size_t{impl.pyobj_slot()->has_unique_reference()}) {
    return impl.pyobj_slot()->has_unique_reference();
}
template <typename Impl> size_t idle_wrappers(const Impl &, ...) { return 0; }

inline c10::DeleterFnPtr our_deleter() {
    return c10::cuda::CUDACachingAllocator::get()->raw_deleter();
}

// Only weak references are kept, so no tensor or node lives longer than it would have.
class SavedStorage {
  public:
    snug_saved *saved = nullptr;

    explicit SavedStorage(const c10::Storage &storage)
        : storage_(storage.getWeakStorageImpl()),
          block_(block_of(*storage.unsafeGetStorageImpl())) {}
    SavedStorage(const SavedStorage &) = delete;
    ~SavedStorage() {
        if (saved) snug_saved_forget(saved);
        unseal();
    }

    // Null unless the storage simply owns a block of snug's. One that is shared with another
    // process, wraps foreign memory or is a lazy clone has another deleter.
    static void *block_of(c10::StorageImpl &storage) {
        const c10::DataPtr &data = storage._mutable_data_ptr_no_checks();
        return data.get_deleter() == our_deleter() && data.get() == data.get_context() ? data.get()
                                                                                       : nullptr;
    }

    void *block() const { return block_; }
    bool is_gone() const { return storage_.expired(); }
    void add_saver(const NodePtr &node) { savers_.push_back(weaken(node)); }

    bool seal() {
        return if_only_saved([&](c10::StorageImpl &storage) {
            unseal();
            is_sealed_ = block_of(storage) == block_ && put_seal(storage);
            return is_sealed_;
        });
    }

    void unseal() {
        if (!std::exchange(is_sealed_, false)) return;
        if (auto storage = storage_.lock()) storage->mutable_data();
    }

    // Views and versions belong to the tensors, which stay as they are.
    bool repoint(void *block, void (*adopt)(void *)) {
        return if_only_saved([&](c10::StorageImpl &storage) {
            bool is_unwritten = is_sealed_ && seal_is_whole(storage);
            unseal();
            if (!is_unwritten || block_of(storage) != block_) return false;
            adopt(block);
            storage.set_data_ptr({block, block, our_deleter(), storage.device()});
            block_ = block;
            return true;
        });
    }

  private:
    // Each tensor on the storage, with the references to it that saved state accounts for.
    using References = std::unordered_map<const c10::TensorImpl *, size_t>;

    // A view holds its base, once however often the view itself is held.
    static void count(const at::TensorBase &tensor, References &references) {
        if (!references[tensor.unsafeGetTensorImpl()]++ && tensor.is_view())
            count(tensor._base(), references);
    }

    static bool account_for_all(const References &references, const c10::StorageImpl &storage,
                                size_t storage_count) {
        for (const auto &[tensor, count] : references)
            if (tensor->unsafe_storage().unsafeGetStorageImpl() != &storage ||
                c10::raw::intrusive_ptr::use_count(const_cast<c10::TensorImpl *>(tensor)) !=
                    count + idle_wrappers(*tensor, 0))
                return false;
        return !references.empty() &&
               storage_count == references.size() + idle_wrappers(storage, 0);
    }

    // Acts only if every reference to the storage is one of a saved tensor. Nobody can get another
    // meanwhile: Python needs the GIL, and a backward pass needs the mutex of a node.
    template <typename Act> bool if_only_saved(Act act) {
        if (is_gone() || !Py_IsInitialized()) return false;
        Gil gil;
        auto storage = storage_.lock();
        std::vector<NodePtr> nodes;
        std::vector<std::unique_lock<std::mutex>> locks; // released before the nodes are
        References references;
        for (const WeakNode &saver : savers_) {
            NodePtr node = saver.lock();
            if (!node || std::find(nodes.begin(), nodes.end(), node) != nodes.end()) continue;
            nodes.push_back(node);
            if (!locks.emplace_back(mutex_of(*node), std::try_to_lock)) return false;
            for_saved_tensors(*node, [&](const at::Tensor &tensor) {
                if (storage_of(tensor) == storage.get()) count(tensor, references);
            });
        }
        return storage && account_for_all(references, *storage, storage.use_count() - 1) &&
               act(*storage);
    }

    c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
    void *block_;
    std::vector<WeakNode> savers_;
    bool is_sealed_ = false;
};

} // namespace snug
