#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/base/memory.h"

namespace qatc::runtime {

/// The CPUs that this process may run on.
int available_cpus();

/// Runs the tasks of one layer after another with little delay between them. Each thread starts on
/// its own stretch of the tasks, so that from layer to layer it keeps to the same part of the
/// image, and then helps the others. Idle threads spin briefly and then sleep.
class ThreadPool {
 public:
  /// The thread that calls `run` counts as one of `threads`.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(stretches_.size()); }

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

  struct alignas(kCacheLine) Stretch {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void dispatch(int64_t tasks, const void* context, Function function);
  void drain(int thread);
  void serve(int thread);
  void stop();

  std::vector<Stretch> stretches_;
  std::mutex caller_;
  alignas(kCacheLine) std::atomic<uint32_t> round_ = 0;  // Odd while there may be tasks to take.
  std::atomic<int> helping_ = 0;
  std::atomic<bool> stopping_ = false;
  const void* context_ = nullptr;
  Function function_ = nullptr;
  std::vector<std::thread> workers_;
};

}  // namespace qatc::runtime
