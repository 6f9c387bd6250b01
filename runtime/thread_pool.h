#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include "runtime/base/fork.h"

namespace qatc::runtime {

/// Runs the tasks of one layer after another with little delay between them. Each thread starts on
/// its own stretch of the tasks, so that from layer to layer it keeps to the same part of the
/// image, and then helps the others. Idle threads spin briefly and then sleep. A child of fork()
/// starts threads of its own when it first needs them.
class ThreadPool {
 public:
  /// The thread that calls `run` counts as one of `threads`.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `work(task, thread)` for every task below `tasks`. If there is more than one, it must
  /// not throw. It is copied, and may capture four words. While the pool is busy with another
  /// caller, this one works alone, as thread 0.
  template <class Function>
  void run(int64_t tasks, const Function& work) {
    static_assert(std::is_trivially_copyable_v<Function> && sizeof work <= sizeof Work::captures &&
                  alignof(Function) <= alignof(Work));
    Work copy{[](const void* function, int64_t task, int thread) {
      (*static_cast<const Function*>(function))(task, thread);
    }};
    std::memcpy(copy.captures, &work, sizeof work);
    dispatch(tasks, copy);
  }

 private:
  /// A copy of a small lambda, which reaches the workers in the cache line that starts them.
  struct Work {
    void (*call)(const void* function, int64_t task, int thread);
    std::byte captures[32];

    void operator()(int64_t task, int thread) const { call(captures, task, thread); }
  };

  class Workers;

  void dispatch(int64_t tasks, const Work& work);

  int threads_;
  std::atomic<Workers*> workers_;  // Those of a parent process are gone, and are never deleted.
  ForkSafeMutex restart_;
};

}  // namespace qatc::runtime
