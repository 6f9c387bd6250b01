#pragma once

#include <random>

#include "compiler/ir/graph.h"

namespace qatc::tuning {

/// The input of a conv or linear as matrices, one for each group: a row for each place of the
/// result, and in it what each of an output's weights is multiplied by there.
class Patches {
 public:
  explicit Patches(const ir::Node& layer);

  /// How many places the result has for an input of this shape.
  int64_t places(const Shape& input) const;

  /// `count` of those at random, or all of them, in order.
  std::vector<int64_t> draw(const Shape& input, int64_t count, std::mt19937_64& random) const;

  /// [groups, places, weights of one output]
  Tensor at(const Tensor& input, std::span<const int64_t> places) const;

  /// [groups, places, outputs of a group], from a tensor that is shaped like the layer's result.
  Tensor results_at(const Tensor& result, std::span<const int64_t> places) const;

 private:
  Shape result_for(const Shape& image) const;

  const ir::Node& layer_;
  Shape weight_;
  int64_t groups_;
};

/// A layer's weight on each place of its patches: [groups, places, outputs of a group].
Tensor times_patches(const Tensor& weight, const Tensor& inputs);

}  // namespace qatc::tuning
