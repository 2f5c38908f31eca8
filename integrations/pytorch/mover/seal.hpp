// A seal on a storage, which breaks when anyone asks for a pointer to write through.
//
// PyTorch makes that request of every writer, Python's data_ptr() included, for the sake of its
// copy-on-write storages. So a seal is broken on purpose by calling mutable_data().
#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/core/impl/COW.h>

namespace snug {

#if __has_include(<c10/core/StorageMaterializer.h>)

// A storage calls its materialiser at that request, and then forgets it.
inline bool put_seal(c10::StorageImpl &storage) {
    if (storage.has_materializer()) return false;
    storage.set_materializer([](c10::StorageImpl *) {});
    return true;
}

inline bool seal_is_whole(c10::StorageImpl &storage) { return storage.has_materializer(); }

#else

// The clone is dropped at once, so the storage turns back into a plain one without a copy.
inline bool put_seal(c10::StorageImpl &storage) {
    return static_cast<bool>(c10::impl::cow::lazy_clone_storage(storage));
}

inline bool seal_is_whole(c10::StorageImpl &storage) {
    return c10::impl::cow::is_cow_data_ptr(storage._mutable_data_ptr_no_checks());
}

#endif

} // namespace snug
