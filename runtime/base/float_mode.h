#pragma once

#include <cfenv>

namespace qatc {

/// While one lives, this thread rounds to the nearest, keeps subnormal numbers and traps nothing,
/// as every formula assumes. The host's own modes and flags come back after.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&hosts_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&hosts_); }

 private:
  std::fenv_t hosts_{};
};

}  // namespace qatc
