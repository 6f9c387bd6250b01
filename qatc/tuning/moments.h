#pragma once

#include "compiler/ir/graph.h"

namespace qatc::tuning {

/// The mean and the covariance of the patches of a conv or linear. They are all that it takes to
/// predict the error that a change of its weights causes, and they do not grow with the data.
class Moments {
 public:
  /// A run of an output's weights. The covariance between two blocks is taken to be 0, which makes
  /// time and memory linear in the depth.
  struct Block {
    int64_t first, depth;
    Tensor covariance;  ///< [groups, depth, depth]
    Tensor with_error;  ///< [groups, depth, outputs of a group], if errors were added.
  };

  /// A block of this size takes 256 MB, and no calibration set has the places to fill a larger one.
  static constexpr int64_t kMostDepth = 8192;

  /// Blocks have whole pairs of input channels, and at most about `block_depth` weights. A layer
  /// that cannot be cut down to kMostDepth has none.
  Moments(const ir::Node& layer, int64_t block_depth);

  /// `patches` is [groups, places, depth]. `errors` is [groups, places, outputs of a group]: what
  /// the float weights, applied to them, fall short of the right results by.
  void add(const Tensor& patches, const std::optional<Tensor>& errors = {});

  /// Follows a division of each input channel by its factor. Copies of this stay as they are.
  void rescale(std::span<const float> factors);

  int64_t places() const { return places_; }
  bool has_signs() const { return has_signs_; }  ///< Whether any input was negative.
  bool is_finite() const;
  Tensor mean() const;  ///< [groups, 1, depth]

  size_t block_count() const { return sums_.size(); }
  Block block(size_t index) const;

 private:
  int64_t places_ = 0;
  bool has_signs_ = false;
  // The sums are of patches less the mean of the first ones, so that a large mean cancels no
  // digits.
  Tensor origin_, sum_, error_sum_;
  std::vector<Block> sums_;
};

}  // namespace qatc::tuning
