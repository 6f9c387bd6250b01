#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Spells each rounding as a quantize and a dequantize, and moves the dequantize past the ops that
/// work on uint8 as they do on floats. The numbers do not change.
///
///   fake_quant(x, range)       ->  dequantize(quantize(x))
///   max_pool2d(dequantize(q))  ->  dequantize(max_pool2d(q))
void place_quantize(ir::Graph& graph);

}  // namespace qatc::passes
