#include "runtime/cpus.h"

#include <sched.h>

#include <fstream>
#include <thread>

namespace qatc::runtime {
namespace {

/// No limit is spelled "max" in version 2 and -1 in version 1.
std::optional<int64_t> quota_in(const Path& group) {
  int64_t quota = 0, period = 0;
  if (std::ifstream both(group / "cpu.max"); both) {
    both >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(ceil_div(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int> cpu_quota(const Path& membership, const Path& mount) {
  int64_t least = INT32_MAX;
  std::ifstream lines(membership);
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    const bool is_version_1 = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !is_version_1) continue;
    // A container may see its own group as the root, so that the whole path leads nowhere.
    Path group = is_version_1 ? mount / "cpu" : mount;
    least = std::min(least, quota_in(group).value_or(least));
    for (const Path& step : Path(path).relative_path())
      least = std::min(least, quota_in(group /= step).value_or(least));
  }
  return least < INT32_MAX ? std::optional(static_cast<int>(least)) : std::nullopt;
}

int available_cpus() {
  cpu_set_t set;
  const int cpus = sched_getaffinity(0, sizeof set, &set) == 0
                       ? CPU_COUNT(&set)
                       : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  return std::min(cpus, cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(cpus));
}

}  // namespace qatc::runtime
