// Finds the axes that count samples by trying the model. An axis does if the result for a sample
// stays the same when its neighbours along that axis change.
#pragma once

#include <functional>
#include <optional>

#include "runtime/base/geometry.h"

namespace qatc::data {

/// For each input. One without an axis is the same for all samples, as an edge list is.
using SampleAxes = std::vector<std::optional<int64_t>>;

/// Where the samples are in one output.
struct OutputAxis {
  std::optional<int64_t> axis;
  int64_t entries = 1;       ///< Along that axis, for each sample.
  bool is_constant = false;  ///< The same for other samples.
};

/// The model's outputs for the samples at these positions. A failure is an Error.
using RunSamples = std::function<std::vector<Tensor>(const Ints& positions)>;

/// Runs two batches of `count` out of `total` samples, which have all but one in common.
std::vector<OutputAxis> find_output_axes(const RunSamples& run, int64_t total, int64_t count);

/// Whether the outputs keep the samples apart, but for constants and lone numbers such as a loss.
bool keeps_samples_apart(std::span<const OutputAxis> outputs);

/// The ways of giving an axis of one extent to some of the inputs, the likeliest first.
std::vector<SampleAxes> candidate_axes(std::span<const Shape> inputs);

}  // namespace qatc::data
