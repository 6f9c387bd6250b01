#include "runtime/thread_pool.h"

#include <chrono>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/float_mode.h"
#include "runtime/base/memory.h"

namespace qatc::runtime {
namespace {

/// Longer than the gaps within a run, and between runs that follow each other at once.
constexpr std::chrono::microseconds kSpinTime{1000};

/// One turn of a spinning loop. Yielding keeps more threads than CPUs from starving each other.
void relax(int turn) {
  if (turn % 128 == 127) return std::this_thread::yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

}  // namespace

/// The threads of one process.
class ThreadPool::Workers {
 public:
  explicit Workers(int threads);
  ~Workers() { stop(); }

  bool are_alive() const { return generation_ == fork_generation(); }
  void dispatch(int64_t tasks, const void* context, Function function);

 private:
  struct alignas(kCacheLine) Stretch {
    std::atomic<int64_t> next;
    int64_t end;
  };

  int threads() const { return static_cast<int>(stretches_.size()); }
  void drain(int thread);
  void serve(int thread);
  void stop();

  uint32_t generation_ = fork_generation();
  std::vector<Stretch> stretches_;
  std::mutex caller_;
  alignas(kCacheLine) std::atomic<uint32_t> round_ = 0;  // Odd while there may be tasks to take.
  std::atomic<int> helping_ = 0;
  std::atomic<bool> stopping_ = false;
  const void* context_ = nullptr;
  Function function_ = nullptr;
  std::vector<std::thread> workers_;
};

ThreadPool::Workers::Workers(int threads) : stretches_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads ({}); ask for fewer", threads, error.what());
  }
}

void ThreadPool::Workers::stop() {
  stopping_ = true;
  round_ += 2;
  round_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Workers::dispatch(int64_t tasks, const void* context, Function function) {
  std::unique_lock lock(caller_, std::defer_lock);
  if (tasks < 2 || workers_.empty() || !lock.try_lock()) {
    for (int64_t task = 0; task < tasks; ++task) function(context, task, 0);
    return;
  }
  context_ = context;
  function_ = function;
  for (int thread = 0; thread < threads(); ++thread) {
    stretches_[thread].next.store(ceil_div(tasks * thread, threads()), std::memory_order_relaxed);
    stretches_[thread].end = ceil_div(tasks * (thread + 1), threads());
  }
  ++round_;
  round_.notify_all();
  drain(0);
  ++round_;
  // Every task is taken. A worker that has not announced itself by now will find the round over.
  for (int turn = 0; helping_ != 0; ++turn) relax(turn);
}

void ThreadPool::Workers::drain(int thread) {
  for (int i = 0; i < threads(); ++i) {
    Stretch& stretch = stretches_[(thread + i) % threads()];
    for (int64_t task = stretch.next++; task < stretch.end; task = stretch.next++) {
      function_(context_, task, thread);
    }
  }
}

void ThreadPool::Workers::serve(int thread) {
  using Clock = std::chrono::steady_clock;
  const DefaultFloatMode mode;
  uint32_t seen = 0;
  while (!stopping_) {
    const auto bedtime = Clock::now() + kSpinTime;
    for (int turn = 0; round_ == seen; ++turn) {
      if (turn % 128 == 127 && Clock::now() > bedtime) round_.wait(seen);
      relax(turn);
    }
    seen = round_;
    if (seen % 2 == 0) continue;
    ++helping_;
    if (round_ == seen) drain(thread);
    --helping_;
  }
}

ThreadPool::ThreadPool(int threads) : threads_(threads), workers_(new Workers(threads)) {}

ThreadPool::~ThreadPool() {
  if (Workers* workers = workers_; workers->are_alive()) delete workers;
}

void ThreadPool::dispatch(int64_t tasks, const void* context, Function function) {
  if (!workers_.load()->are_alive()) {
    const std::scoped_lock lock(restart_);
    if (!workers_.load()->are_alive()) workers_ = new Workers(threads_);
  }
  workers_.load()->dispatch(tasks, context, function);
}

}  // namespace qatc::runtime
