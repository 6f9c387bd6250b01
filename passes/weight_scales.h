#pragma once

#include "compiler/ir/graph.h"
#include "runtime/base/arithmetic.h"

namespace qatc::passes {

using attrs::WeightScheme;

/// The places of the weights that dot-product instructions add together, within one output's.
std::vector<std::pair<int64_t, int64_t>> weight_pairs(const Shape& weight);

/// Equation (4): the least scales at which the weights fit their bits, pairs are safe, and the bias
/// and any accumulator together fit int32. `weight` is [out, in, taps...].
std::vector<float> weight_scales(const Tensor& weight, const Tensor& bias, float input_scale,
                                 const WeightScheme& scheme);

/// The scales for a layer with `weight_bits`: those that it was fitted to, where they are enough.
/// Only a layer's first weights are ever fitted.
Quantization weight_quantization(const ir::Node& layer, size_t operand = 1);

/// An embedding has no bias, and a layer on tokens adds its own in float.
bool has_integer_bias(const ir::Node& layer);

/// Of a layer whose input is rounded; 1 if it has no integer bias.
float input_scale(const ir::Node& layer);

/// To the nearest.
Tensor round_weights(const Tensor& weight, const Quantization& q);

/// Float weights that are whole multiples of their scales.
struct RoundedWeights {
  Tensor values;
  std::vector<float> scales;
};

/// What quantize-weights would make of a layer's weights.
RoundedWeights nearest_weights(const ir::Node& layer, size_t operand = 1);

/// The layer without the attributes that ask for its weights to be rounded.
ir::NodeSpec without_weight_scheme(const ir::Node& layer);

/// A bias that is corrected by the mean of fewer inputs would gain more error than it loses.
constexpr int kLeastPlacesForBias = 16;

/// Zeros, if the layer has none.
Tensor bias_of(const ir::Node& layer);

/// What a linear layer gives for the centre of its tokens.
Tensor result_at_centre(const ir::Node& layer);

}  // namespace qatc::passes
