#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Gives every op between a dequantize and a quantize its int8 form. Sums become exact, so the
/// numbers change only where a value lies within float rounding of a tie.
///
///   quantize(conv2d(dequantize(x), dequantize(w), dequantize(b)))  ->  quantized::conv2d(x, w, b)
///
/// A chain of pointwise functions becomes one table. A conv, linear or matmul that something reads
/// in float gives float, straight from int32.
void lower(ir::Graph& graph);

}  // namespace qatc::passes
