// The runtime in a process that is not its own.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <thread>

#include "runtime/base/termination.h"
#include "runtime/cpus.h"
#include "tests/runtime/programs.h"

namespace qatc::runtime {
namespace {

namespace fs = std::filesystem;

/// The wait status of a child that does `work`, and exits with 0 if that gives true.
int status_of_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    static_cast<void>(std::signal(SIGTERM, SIG_DFL));
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// The sanitizers' own locks do not survive a fork among threads.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("a child of fork runs, frees and loads models, whatever other threads were doing",
          "[threads-after-fork]") {
  const std::vector inputs = {test::Random(1).normal({2, 16, 24, 24})};
  std::optional<Model> model(std::in_place, small_program(), Options{.threads = 2});
  const Model* shared = &*model;
  const Tensor expected = shared->run(inputs)[0];
  const std::jthread planner([shared](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i)
      shared->run({{Tensor(DType::F32, {1, 16, 8 + i % 24, 8})}});
  });
  for (int i = 0; i < 50; ++i) {
    REQUIRE(status_of_child([&] {
              const bool is_same = i % 2 == 0 || shared->run(inputs)[0] == expected;
              return is_same && model.emplace(small_program()).run(inputs)[0] == expected;
            }) == 0);
  }
}
#endif

TEST_CASE("the caller's rounding mode changes no bit, and is still there after") {
  const std::vector inputs = {test::Random(1).normal({2, 16, 24, 24})};
  const Program program = small_program();
  const Tensor expected = Model(program).run(inputs)[0];
  for (const int mode : {FE_UPWARD, FE_TOWARDZERO}) {
    std::fesetround(mode);
    const Tensor found = Model(program, {.threads = 2}).run(inputs)[0];
    const int after = std::fegetround();
    std::fesetround(FE_TONEAREST);
    CHECK((found == expected && after == mode));
  }
}

TEST_CASE("the quota is the tightest on the way to the process's group") {
  const Path root = test::scratch_path("cgroup");
  fs::create_directories(root / "a" / "b");
  fs::create_directories(root / "cpu");
  const auto quota = [&](std::string_view membership) {
    write_file(root / "own", membership);
    return cpu_quota(root / "own", root).value_or(0);
  };
  write_file(root / "a" / "b" / "cpu.max", "max 100000\n");
  CHECK(quota("0::/a/b\n") == 0);
  write_file(root / "a" / "cpu.max", "250000 100000\n");
  CHECK(quota("0::/a/b\n") == 3);

  write_file(root / "cpu" / "cpu.cfs_period_us", "100000\n");
  write_file(root / "cpu" / "cpu.cfs_quota_us", "-1\n");
  CHECK(quota("4:cpu,cpuacct:/docker/x\n") == 0);
  write_file(root / "cpu" / "cpu.cfs_quota_us", "50000\n");
  CHECK(quota("5:cpuset:/\n4:cpu,cpuacct:/docker/x\n") == 1);
  CHECK(quota("5:cpuset:/\n") == 0);
}

TEST_CASE("overwriting keeps a file's permissions") {
  const Path file = test::scratch_path("permissions");
  for (const auto mode : {fs::perms{0600}, fs::perms{0666}}) {
    write_file(file, "earlier");
    fs::permissions(file, mode);
    write_file(file, "later");
    CHECK(fs::status(file).permissions() == mode);
  }
}

TEST_CASE("a signal during a write ends the program once the file is whole") {
  const Path folder = test::scratch_path("signalled");
  fs::create_directories(folder);
  const int status = status_of_child([&] {
    let_termination_wait();
    write_atomically(folder / "a", [](const Path&) { static_cast<void>(raise(SIGTERM)); });
    return true;
  });
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM));
  CHECK(fs::exists(folder / "a"));
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 1);
}

}  // namespace
}  // namespace qatc::runtime
