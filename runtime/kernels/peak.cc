#include "runtime/kernels/peak.h"

#include <chrono>
#include <map>

#include "runtime/base/fork.h"

namespace qatc::runtime {

double measured_peak(const Kernels& kernels, Product product) {
  if (!kernels.peak) return HUGE_VAL;
  static ForkSafeMutex mutex;
  static std::map<std::pair<const Kernels*, Product>, double> peaks;
  const std::scoped_lock lock(mutex);
  const auto [peak, is_new] = peaks.try_emplace({&kernels, product});
  for (int attempt = 0; is_new && attempt < 100; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    const int64_t products = kernels.peak(product, 10'000);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    peak->second = std::max(peak->second, static_cast<double>(products) / elapsed.count());
  }
  return peak->second;
}

}  // namespace qatc::runtime
