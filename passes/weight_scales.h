#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// How a layer's weights are to be quantized: its attributes of the same names.
struct WeightScheme {
  int32_t bits = 8;
  bool per_channel = true;
  bool pair_safe = true;

  static WeightScheme of(const ir::Node& layer);
};

/// Equation (4): the least scales at which the weights fit their bits, pairs are safe, and the bias
/// and any accumulator together fit int32. `weight` is [out, in, taps...].
std::vector<float> weight_scales(const Tensor& weight, const Tensor& bias, float input_scale,
                                 const WeightScheme& scheme);

}  // namespace qatc::passes
