#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Gives a layer on tokens its leading axes back, where the model flattens them for an `addmm`, as
/// GPT-2 does. The norm before it and the residual add after it can then share kernels with it. No
/// bit changes.
///
///   reshape(linear(quantize(reshape(x, -1, in))), b, n, out)
///     ->  linear(quantize(x)), with x reshaped to [b, n, in] unless it is known to be so
void unflatten_tokens(ir::Graph& graph);

}  // namespace qatc::passes
