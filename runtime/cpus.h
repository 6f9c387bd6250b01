#pragma once

#include <optional>

#include "runtime/base/file.h"

namespace qatc::runtime {

/// The CPUs that this process may run on, and that its control group pays for.
int available_cpus();

/// The tightest quota of a control group and those above it, in CPUs, rounded up. `membership` is a
/// file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup.
std::optional<int> cpu_quota(const Path& membership, const Path& mount);

}  // namespace qatc::runtime
