#include "runtime/thread_pool.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "runtime/cpus.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::runtime {
namespace {

TEST_CASE("every task runs once, and no thread number is in use twice at a time") {
  test::Random random(1);
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<bool>> busy(threads);
    std::atomic<bool> clash = false;
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(random.integer(0, 20));
      pool.run(std::ssize(runs), [&](int64_t task, int thread) {
        if (busy[thread].exchange(true)) clash = true;
        ++runs[task];
        busy[thread] = false;
      });
      REQUIRE(std::ranges::count(runs, 1) == std::ssize(runs));
    }
    CHECK(!clash);
  }
}

TEST_CASE("an idle worker goes to sleep, and wakes for the next job") {
  ThreadPool pool(2);
  std::atomic<pid_t> worker = 0;
  const auto meet = [&] {  // Ends only if both threads take part.
    std::atomic<int> arrived = 0;
    pool.run(2, [&](int64_t, int thread) {
      if (thread == 1) worker = static_cast<pid_t>(syscall(SYS_gettid));
      for (++arrived; arrived < 2;) std::this_thread::yield();
    });
  };
  const auto is_asleep = [&] {
    std::string status;
    std::getline(std::ifstream(sformat("/proc/self/task/{}/stat", worker.load())), status);
    return status.find(") S ") != std::string::npos;
  };
  meet();
  for (int tries = 0; tries < 3000 && !is_asleep(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(is_asleep());
  meet();
}

TEST_CASE("the default thread count follows the affinity mask") {
  int count = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) == 0) count = available_cpus();
  }).join();
  CHECK(count == 1);
}

}  // namespace
}  // namespace qatc::runtime
