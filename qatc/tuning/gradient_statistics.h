#pragma once

#include <map>

#include "qatc/measure/probe.h"

namespace qatc::tuning {

/// A histogram of the values at a marker, in bins a few percent wide. Each bin also sums the
/// gradient of the model's outputs, which tells how much an error in its values matters.
class GradientHistogram {
 public:
  void add_batch(const Tensor& values, const Tensor& gradient);

  /// The squared change of the outputs that rounding to `q` would cause.
  double error(const Quantization& q) const;

  /// Every end of a range that is worth trying, in order.
  std::vector<float> ends() const;

  /// How far new data is likely to go past the farthest value on the side of `sign`.
  float overshoot(float sign) const;

 private:
  struct Bin {
    float farthest = 0;  // Its value of the largest magnitude.
    float count = 0;
    float gradient = 0, moment = 0, square = 0;  // The sums of g, g * x and g * g.
  };

  std::vector<std::vector<Bin>> batches_;
};

/// The statistics of one channel's values.
struct Channel {
  double mean = 0, variance = 0;
  double cost = 0;  ///< The sum of g * g: the error that noise of variance 1 would cause.
};
using Channels = std::vector<Channel>;

/// How strongly the model's outputs react to an error at each place where a folded graph rounds. It
/// comes from the gradients that `probe` takes.
struct GradientStatistics {
  struct Marker {
    GradientHistogram values;
    Channels channels;  ///< Just one, unless it is in a ChannelGroup.

    /// The error that rounding to `q` would cause if it clipped nothing.
    double noise(const Quantization& q) const;
  };
  struct Layer {
    Channels input, result;
  };

  std::map<const ir::Node*, Marker> markers;
  std::map<const ir::Node*, Layer> layers;

  static GradientStatistics of(ir::Graph& graph, const measure::Batches& batches);

  /// The sum of the markers' noise, at their present ranges.
  double noise() const;

  /// The same findings for `to`, which is a clone of `from`.
  GradientStatistics moved(const ir::Graph& from, const ir::Graph& to) const;
};

/// Tells the user that `GradientStatistics::of` failed with this error, and what is left undone.
void warn_of_no_gradient(const Error& error);

}  // namespace qatc::tuning
