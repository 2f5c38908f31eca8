// The GIL, and a mutex that may be held while waiting for it.
#pragma once

#include <mutex>

// These are of Python's stable interface, but for the one that asks. Its headers may not be
// installed.
extern "C" {
int Py_IsInitialized();
int PyGILState_Check();
int PyGILState_Ensure();
void PyGILState_Release(int state);
void *PyEval_SaveThread();
void PyEval_RestoreThread(void *thread);
}

namespace snug {

class Gil {
  public:
    Gil() : state_(PyGILState_Ensure()) {}
    Gil(const Gil &) = delete;
    ~Gil() { PyGILState_Release(state_); }

  private:
    int state_;
};

// Its holder may take the GIL, so whoever waits for it lets go of the GIL meanwhile.
class MutexBeforeGil {
  public:
    void lock() {
        if (mutex_.try_lock()) return;
        void *thread = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
        mutex_.lock();
        if (thread) PyEval_RestoreThread(thread);
    }
    void unlock() { mutex_.unlock(); }

  private:
    std::mutex mutex_;
};

} // namespace snug
