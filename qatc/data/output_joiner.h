#pragma once

#include "qatc/data/dataset.h"
#include "qatc/data/npz_writer.h"

namespace qatc::data {

/// Joins a model's results for the batches of a data set, each along the axis that has its samples.
class OutputJoiner {
 public:
  explicit OutputJoiner(const Dataset& data) : data_(data) {}

  /// The model's outputs come first, and any other named arrays after them.
  void add(std::span<const std::pair<std::string, Tensor>> arrays, int64_t samples);
  void save(const Path& path) const { writer_.save(path); }

 private:
  /// Nothing for an array that is the same for all samples.
  std::optional<int64_t> choose_axis(size_t index, const std::string& name, const Shape& shape,
                                     int64_t samples);

  const Dataset& data_;
  std::optional<std::vector<OutputAxis>> tried_;
  std::vector<std::optional<int64_t>> axes_;
  std::map<size_t, Tensor> constants_;
  NpzWriter writer_;
};

}  // namespace qatc::data
