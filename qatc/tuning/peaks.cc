#include "qatc/tuning/peaks.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/math.h"

namespace qatc::tuning {
namespace {

using namespace math;

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval hull(std::span<const Interval> ranges) {
  Interval all{0, 0};
  for (const Interval range : ranges) all = hull(all, range);
  return all;
}

}  // namespace

float expected_overshoot(std::vector<float> peaks) {
  constexpr size_t kTop = 4;
  std::ranges::sort(peaks, std::greater());
  const size_t top = std::min(kTop, peaks.size() - 1);
  float excess = 0;
  for (const float peak : std::span(peaks).first(top))
    excess += (peak - peaks[top]) / static_cast<float>(top);
  return excess;
}

void Peaks::add_batch(const Tensor& values) {
  if (values.size() == 0) return;
  const Shape& shape = values.shape();
  const int64_t channels = axis_ ? shape[*axis_] : 1;
  const int64_t run = axis_ ? element_count(std::span(shape).subspan(*axis_ + 1)) : values.size();
  const Tensor runs = values.reshaped({values.size() / channels / run, channels, run});
  const Tensor lows = min(runs, {0, 2});
  const Tensor highs = max(runs, {0, 2});
  std::vector<Interval>& batch = batches_.emplace_back();
  for (const auto [low, high] : llvm::zip_equal(lows.values<float>(), highs.values<float>()))
    batch.push_back({low, high});
}

void Peaks::rescale(std::span<const float> factors) {
  for (std::vector<Interval>& batch : batches_) {
    for (auto [range, factor] : llvm::zip_equal(batch, factors))
      range = {range.low / factor, range.high / factor};
  }
}

std::vector<Interval> Peaks::channels(size_t stride) const {
  std::vector<Interval> all(batches_.empty() ? 0 : batches_[0].size(), {0, 0});
  for (size_t i = 0; i < batches_.size(); i += stride) {
    for (auto [range, own] : llvm::zip_equal(all, batches_[i])) range = hull(range, own);
  }
  return all;
}

std::vector<float> Peaks::usual_sizes() const {
  std::vector<float> usual, sizes(batches_.size());
  for (size_t c = 0; !batches_.empty() && c < batches_[0].size(); ++c) {
    for (auto [size, batch] : llvm::zip_equal(sizes, batches_))
      size = std::max(-batch[c].low, batch[c].high);
    const auto middle = sizes.begin() + std::ssize(sizes) / 2;
    std::ranges::nth_element(sizes, middle);
    usual.push_back(*middle);
  }
  return usual;
}

Interval Peaks::seen() const { return hull(channels()); }

Interval Peaks::expected() const {
  if (batches_.empty()) return {0, 0};
  std::vector<float> below, above;
  for (const std::vector<Interval>& batch : batches_) {
    below.push_back(-hull(batch).low);
    above.push_back(hull(batch).high);
  }
  return {-(std::ranges::max(below) + expected_overshoot(below)),
          (std::ranges::max(above) + expected_overshoot(above))};
}

}  // namespace qatc::tuning
