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
void relax(uint32_t turn) {
  if (turn % 128 == 127) return std::this_thread::yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

}  // namespace

/// The threads of one process. A cache line may take 200 ns from core to core, and a small layer
/// only ten times that, so all that starts a round is in one line.
///
/// Tasks are numbered on from round to round, by *tickets*. Nothing is reset between rounds, and a
/// worker that is late for one finds all its tickets taken.
class ThreadPool::Workers {
 public:
  explicit Workers(int threads);
  ~Workers() { stop(); }

  bool are_alive() const { return generation_ == fork_generation(); }
  void dispatch(int64_t tasks, const Work& work);

 private:
  /// What the caller tells the workers.
  struct alignas(kCacheLine) Round {
    std::atomic<uint32_t> number = 0;
    std::atomic<bool> is_last = false;
    std::atomic<int64_t> first = 0, end = 0;  ///< Its tickets.
    Work work{};  ///< Only a thread that holds a ticket may read it, as the round cannot end then.
  };
  static_assert(sizeof(Round) == kCacheLine);

  /// One for each thread.
  struct Progress {
    /// The first ticket after those that anyone has taken from its stretches.
    alignas(kCacheLine) std::atomic<int64_t> taken = 0;
    /// How many tasks it has ever finished.
    alignas(kCacheLine) std::atomic<int64_t> done = 0;
  };

  int threads() const { return static_cast<int>(progress_.size()); }
  void drain(int thread, int64_t first, int64_t end);
  int64_t tasks_done() const;
  void announce();
  void serve(int thread);
  void stop();

  uint32_t generation_ = fork_generation();
  std::vector<Progress> progress_;
  std::vector<std::thread> workers_;
  Round round_;
  std::mutex caller_;
};

ThreadPool::Workers::Workers(int threads) : progress_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads ({}); ask for fewer", threads, error.what());
  }
}

void ThreadPool::Workers::announce() {
  ++round_.number;
  round_.number.notify_all();
}

void ThreadPool::Workers::stop() {
  round_.is_last = true;
  announce();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Workers::dispatch(int64_t tasks, const Work& work) {
  std::unique_lock lock(caller_, std::defer_lock);
  if (tasks < 2 || workers_.empty() || !lock.try_lock()) {
    for (int64_t task = 0; task < tasks; ++task) work(task, 0);
    return;
  }
  const int64_t first = round_.end.load(std::memory_order_relaxed);
  const int64_t end = first + tasks;
  round_.work = work;
  round_.first.store(first, std::memory_order_relaxed);
  round_.end.store(end, std::memory_order_release);
  announce();
  drain(0, first, end);
  for (uint32_t turn = 0; tasks_done() != end; ++turn) relax(turn);
}

/// Runs what is left of a round: the thread's own stretch first, and then the others.
void ThreadPool::Workers::drain(int thread, int64_t first, int64_t end) {
  for (int i = 0; i < threads(); ++i) {
    const int owner = (thread + i) % threads();
    const int64_t start = first + ceil_div((end - first) * owner, threads());
    const int64_t stop = first + ceil_div((end - first) * (owner + 1), threads());
    std::atomic<int64_t>& taken = progress_[owner].taken;
    int64_t count = 0;
    for (int64_t seen = taken; std::max(seen, start) < stop;) {
      const int64_t ticket = std::max(seen, start);
      if (!taken.compare_exchange_weak(seen, ticket + 1)) continue;
      round_.work(ticket - first, thread);
      seen = ticket + 1;
      ++count;
    }
    if (count > 0) progress_[thread].done += count;
  }
}

int64_t ThreadPool::Workers::tasks_done() const {
  int64_t sum = 0;
  for (const Progress& each : progress_) sum += each.done;
  return sum;
}

void ThreadPool::Workers::serve(int thread) {
  using Clock = std::chrono::steady_clock;
  const DefaultFloatMode mode;
  for (uint32_t seen = round_.number; !round_.is_last; seen = round_.number) {
    // If `first` is already a later round's, no ticket lies between the two.
    const int64_t end = round_.end;
    drain(thread, std::min(round_.first.load(), end), end);
    const auto bedtime = Clock::now() + kSpinTime;
    for (uint32_t turn = 0; round_.number == seen; relax(turn++)) {
      if (turn % 128 == 127 && Clock::now() > bedtime) round_.number.wait(seen);
    }
  }
}

ThreadPool::ThreadPool(int threads) : threads_(threads), workers_(new Workers(threads)) {}

ThreadPool::~ThreadPool() {
  if (Workers* workers = workers_; workers->are_alive()) delete workers;
}

void ThreadPool::dispatch(int64_t tasks, const Work& work) {
  if (!workers_.load()->are_alive()) {
    const std::scoped_lock lock(restart_);
    if (!workers_.load()->are_alive()) workers_ = new Workers(threads_);
  }
  workers_.load()->dispatch(tasks, work);
}

}  // namespace qatc::runtime
