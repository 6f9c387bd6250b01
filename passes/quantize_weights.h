#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Rounds the weights of each chosen layer to int8, and its bias to int32 at input scale times
/// weight scale, unless the layer reads tokens. The numbers change by that rounding.
///
///   conv2d(dequantize(q), w, b) {weight_bits=8}
///     ->  conv2d(dequantize(q), dequantize(int8 constant), dequantize(int32 constant))
void quantize_weights(ir::Graph& graph);

}  // namespace qatc::passes
