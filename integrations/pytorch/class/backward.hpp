// Tells snug which autograd node a thread is running, since backward has no Python frames, and
// whether autograd is recording.
//
// Node's header would add much to this class's compile time, and only the name of the node's type
// is wanted. So the node is seen through its first base, or as any class with virtual functions.
#pragma once

#include "support.hpp"

#include <dlfcn.h>
#include <typeinfo>

namespace snug {

#ifdef SNUG_NODES_COUNT_THEMSELVES
using NodePointer = c10::intrusive_ptr<c10::intrusive_ptr_target>;
#else
struct Polymorphic {
    virtual ~Polymorphic();
};
using NodePointer = std::shared_ptr<Polymorphic>;
#endif

inline void watch_backward() {
    static NodePointer (*current_node)();
    void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return;
    void *found = dlsym(library, "_ZN5torch8autograd16get_current_nodeEv");
    void *count = dlsym(library, "_ZN2at15sequence_number4peekEv");
    if (!found || !count) return;
    current_node = reinterpret_cast<NodePointer (*)()>(found);
    auto name = []() -> const char * {
        NodePointer node = current_node();
        const auto *running = node.get();
        return running ? typeid(*running).name() : nullptr;
    };
    snug_watch_autograd(name, reinterpret_cast<uint64_t (*)()>(count));
}

} // namespace snug
