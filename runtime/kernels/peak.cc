#include "runtime/kernels/peak.h"

#include <chrono>
#include <map>

#include "runtime/base/fork.h"

namespace qatc::runtime {

double measured_peak(const Kernels& kernels, Product product) {
  if (!kernels.peak) return HUGE_VAL;
  using Clock = std::chrono::steady_clock;
  struct Peak {
    double rate = 0;
    Clock::time_point due;
  };
  static ForkSafeMutex mutex;
  static std::map<std::pair<const Kernels*, Product>, Peak> peaks;
  const std::scoped_lock lock(mutex);
  Peak& peak = peaks[{&kernels, product}];
  const auto asked = Clock::now();
  if (asked < peak.due) return peak.rate;
  for (int attempt = 0; attempt < 20; ++attempt) {
    const auto start = Clock::now();
    const int64_t products = kernels.peak(product, 10'000);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    peak.rate = std::max(peak.rate, static_cast<double>(products) / elapsed.count());
  }
  peak.due = asked + 20 * (Clock::now() - asked);
  return peak.rate;
}

}  // namespace qatc::runtime
