#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Makes one function of a GELU or a SiLU that is spelled out in float arithmetic, as in GPT-2. The
/// order of the factors and the brackets makes no difference. The result is as close to the formula
/// as that of `aten::gelu` or `aten::silu` would be.
///
///   0.5 * x * (1 + tanh(0.79788 * (x + 0.044715 * x * x * x)))  ->  pointwise(x)
void recognize_activations(ir::Graph& graph);

}  // namespace qatc::passes
