#pragma once

#include <atomic>
#include <cstdint>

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
  /// not throw. While the pool is busy with another caller, this one works alone, as thread 0.
  template <class Work>
  void run(int64_t tasks, const Work& work) {
    dispatch(tasks, &work, [](const void* context, int64_t task, int thread) {
      (*static_cast<const Work*>(context))(task, thread);
    });
  }

 private:
  using Function = void (*)(const void* context, int64_t task, int thread);

  class Workers;

  void dispatch(int64_t tasks, const void* context, Function function);

  int threads_;
  std::atomic<Workers*> workers_;  // Those of a parent process are gone, and are never deleted.
  ForkSafeMutex restart_;
};

}  // namespace qatc::runtime
