#include "passes/histogram.h"

#include <ranges>

namespace qatc::passes {

Histogram::Histogram(Interval seen, std::span<const int64_t> counts) : seen_(seen) {
  if (std::ssize(counts) != kBins) fail("its histogram has {} bins, not {}", counts.size(), kBins);
  int exponent = 0;
  std::frexp(std::max({-seen.low, seen.high, kMinScale}), &exponent);
  width_ = std::ldexp(2.0F / kBins, exponent);
  for (int64_t bin = -kBins / 2; const int64_t count : counts) {
    const float centre = seen.clamp((static_cast<float>(bin++) + 0.5F) * width_);
    if (count > 0) bins_.push_back({centre, static_cast<double>(count)});
  }
}

Interval Histogram::percentile(double percent) const {
  double spare = 0;
  for (const Bin& bin : bins_) spare += bin.count * (1 - percent / 100);
  const auto edge = [&](const auto& bins, float outward) {
    double passed = 0;
    for (const Bin& bin : bins) {
      passed += bin.count;
      if (passed > spare) return seen_.clamp(bin.centre + outward * width_ / 2);
    }
    return 0.0F;
  };
  return {edge(bins_, -1), edge(bins_ | std::views::reverse, 1)};
}

double Histogram::error(Interval range, ir::Rounding rounding) const {
  // Inside the range the error is taken as uniform over a step, or as the value itself for those
  // that round to 0. That is smooth in the range, where the bins' own rounding errors are noise.
  const Quantization q = rounding.covering(range);
  const double step = q.scale();
  const double low = -q.zero_point * step;
  const double high = low + ((1 << q.bits) - 1) * step;
  double total = 0;
  for (const auto [centre, count] : bins_) {
    const double beyond = std::max(low - centre, centre - high);
    const double magnitude = std::abs(centre);
    if (beyond > step / 2) {
      total += count * beyond * beyond;
    } else {
      total += count * (magnitude < step / 2 ? magnitude * magnitude : step * step / 12);
    }
  }
  return total;
}

Interval Histogram::least_error(ir::Rounding rounding) const {
  constexpr int kCandidates = 120;
  constexpr float kShrink = 0.97F;  // From the whole range down to a fortieth of it.
  Interval best = seen_;
  double least = error(best, rounding);
  for (float Interval::* end : {&Interval::high, &Interval::low, &Interval::high}) {
    const Interval start = best;
    float value = seen_.*end;
    for (int i = 0; i < kCandidates && seen_.*end != 0; ++i) {
      const Interval candidate = rounding.with_end(start, end, value);
      value *= kShrink;
      if (const double found = error(candidate, rounding); found < least) {
        least = found;
        best = candidate;
      }
    }
  }
  return best;
}

}  // namespace qatc::passes
