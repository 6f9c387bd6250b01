#pragma once

#include <vector>

#include "runtime/base/arithmetic.h"
#include "runtime/base/tensor.h"

namespace qatc::tuning {

/// How far the next record is likely to pass the largest of some batches' `peaks`. If their tail is
/// exponential, that is the mean by which the top few exceed the next one.
float expected_overshoot(std::vector<float> peaks);

/// The extremes that came to a marker, for each channel in each batch.
class Peaks {
 public:
  /// Without an axis, all of a tensor is one channel.
  explicit Peaks(std::optional<int64_t> axis) : axis_(axis) {}

  std::optional<int64_t> axis() const { return axis_; }
  size_t batches() const { return batches_.size(); }

  void add_batch(const Tensor& values);

  /// Follows a division of each channel by its factor.
  void rescale(std::span<const float> factors);

  /// The range of each channel, with 0 in it, over every `stride`-th batch.
  std::vector<Interval> channels(size_t stride = 1) const;

  /// For each channel, the magnitude that half of the batches reach.
  std::vector<float> usual_sizes() const;

  /// The range of all that was seen.
  Interval seen() const;

  /// That range, and as far past it as new data is likely to go.
  Interval expected() const;

 private:
  std::optional<int64_t> axis_;
  std::vector<std::vector<Interval>> batches_;
};

}  // namespace qatc::tuning
