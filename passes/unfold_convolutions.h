#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Makes a linear layer of each convolution that rounds tokens, so that each of its windows gets a
/// scale of its own. In float, the numbers change by rounding alone.
///
///   conv2d(x, w, b) {token_bits=8}  ->  permute(linear(windows of x, w, b) {token_bits=8})
void unfold_convolutions(ir::Graph& graph);

}  // namespace qatc::passes
