#pragma once

#include "qatc/measure/batches.h"
#include "runtime/base/arithmetic.h"

namespace qatc {

/// The largest magnitude in each sample of the calibration data, for each float input.
class InputMagnitudes {
 public:
  explicit InputMagnitudes(const measure::Batches& data);

  /// Whether an input is an additive mask: 0 at most, and somewhere hugely negative.
  bool is_mask(size_t input) const;

  /// Warns of data that is constant, or has an outlier, where the ranges of a prepared
  /// graph depend on it.
  void warn(const ir::Graph& prepared) const;

 private:
  struct Input {
    Interval range{INFINITY, -INFINITY};
    std::vector<std::pair<float, int64_t>> largest;  // Magnitudes of samples, and their numbers.
  };

  void warn_of(const std::string& name, const Input& input) const;

  std::string name_;
  int64_t samples_;
  bool is_one_sample_ = true;  // Over and over.
  std::vector<Input> inputs_;
};

}  // namespace qatc
