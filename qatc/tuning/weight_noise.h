#pragma once

#include "passes/channel_group.h"
#include "passes/weight_scales.h"
#include "qatc/tuning/gradient_statistics.h"

namespace qatc::tuning {

/// One number for each channel of a group.
using Factors = std::vector<float>;

/// Predicts the error from rounding the weights of a layer that makes a group's channels, or reads
/// them, once those are divided by some factors.
class WeightNoise {
 public:
  WeightNoise(const ir::Node& layer, const passes::ChannelGroup& group,
              const GradientStatistics::Layer& seen);

  /// For each channel, keeps in `making` the largest norm so far of the weights that produce it,
  /// and in `reading` of those that consume it.
  void measure(Factors& making, Factors& reading) const;

  double error(const Factors& factors) const;

 private:
  /// A row's scale follows a norm of its weights: nearly their maximum, or one of a lower order if
  /// there are so few bits that the largest will be clipped.
  double raised(double size) const { return std::pow(size, order_); }
  double root(double sum) const { return std::pow(sum, 1 / order_); }

  std::span<const double> row_of(size_t row) const {
    return std::span(raised_).subspan(row * columns_, columns_);
  }

  passes::WeightScheme scheme_;
  const GradientStatistics::Layer& seen_;
  bool makes_, reads_;
  int64_t columns_, taps_;
  double order_;
  std::vector<double> raised_;  // Summed over the taps.
  std::vector<int64_t> first_inputs_;
};

}  // namespace qatc::tuning
