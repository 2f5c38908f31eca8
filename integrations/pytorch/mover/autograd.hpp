// Reading what autograd's nodes have saved, without a hook and without changing any of it.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

#include <typeindex>
#include <unordered_map>

namespace snug {

using torch::autograd::Node;
using torch::autograd::SavedVariable;

// PyTorch has changed the kind of pointer that holds a node.
using NodePtr = decltype(torch::autograd::Edge::function);
template <typename T> std::weak_ptr<T> weaken(const std::shared_ptr<T> &strong) { return strong; }
template <typename T> c10::weak_intrusive_ptr<T> weaken(const c10::intrusive_ptr<T> &strong) {
    return c10::weak_intrusive_ptr<T>(strong);
}
using WeakNode = decltype(weaken(NodePtr()));

// An explicit instantiation may name a private member. If PyTorch renames one, this does not
// compile. The public accessor for the tensor copies it, which would change the counts that matter
// here.
const at::Tensor &tensor_in(const SavedVariable &saved);
std::mutex &mutex_of(Node &node);
template <auto kTensor, auto kMutex> struct PrivateMembers {
    friend const at::Tensor &tensor_in(const SavedVariable &saved) { return saved.*kTensor; }
    friend std::mutex &mutex_of(Node &node) { return node.*kMutex; }
};
template struct PrivateMembers<&SavedVariable::data_, &Node::mutex_>;

// A member of one of PyTorch's own nodes that holds a saved tensor, or a vector of them.
struct SavedMember {
    const std::type_info *node;
    size_t offset;
    bool is_vector;
};

// pytorch_mover.py writes this from PyTorch's header of those nodes. It ends with a null type.
extern const SavedMember kSavedMembers[];

#define SNUG_SAVED_MEMBER(Type, member)                                                            \
    {                                                                                              \
        &typeid(Type), offsetof(Type, member),                                                     \
            !std::is_same_v<decltype(Type::member), SavedVariable>                                 \
    }

// Visits the tensors that the node still has, and that no hook has taken. Its mutex is held.
//
// A custom Function's tensors are left out: its code may have kept their addresses.
template <typename Visit> void for_saved_tensors(const Node &node, Visit visit) {
    static const auto &members = *[] {
        auto *by_type = new std::unordered_map<std::type_index, std::vector<SavedMember>>;
        for (const SavedMember *each = kSavedMembers; each->node; each++)
            (*by_type)[*each->node].push_back(*each);
        return by_type;
    }();
    auto found = members.find(typeid(node));
    if (found == members.end()) return;
    auto visit_one = [&](const SavedVariable &saved) {
        if (tensor_in(saved).defined()) visit(tensor_in(saved));
    };
    for (const SavedMember &member : found->second) {
        const void *place =
            static_cast<const char *>(dynamic_cast<const void *>(&node)) + member.offset;
        if (!member.is_vector)
            visit_one(*static_cast<const SavedVariable *>(place));
        else
            for (const auto &each : *static_cast<const std::vector<SavedVariable> *>(place))
                visit_one(each);
    }
}

// Null for a tensor that has none, or whose storage is a stand-in that must not be touched.
inline c10::StorageImpl *storage_of(const at::Tensor &tensor) {
    return tensor.defined() && tensor.is_cuda()
               ? tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl()
               : nullptr;
}

// Unlike grad_fn(), this never rebuilds the history of a view.
inline const NodePtr *node_of(const at::Tensor &tensor) {
    auto *meta = tensor.defined() ? torch::autograd::impl::get_autograd_meta(tensor) : nullptr;
    return meta && meta->grad_fn_ ? &meta->grad_fn_ : nullptr;
}

} // namespace snug
