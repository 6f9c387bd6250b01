#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Gives residual adds their int8 form. The numbers change only where a sum lies within float
/// rounding of a tie.
///
///   quantize(add_relu(dequantize(a), dequantize(b)))  ->  quantized::add_relu(a, b)
///
/// If an output or a float op reads the sum too, the float add stays for that reader.
void rewrite_adds(ir::Graph& graph);

}  // namespace qatc::passes
