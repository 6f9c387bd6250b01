#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Moves out of the way what would keep the runtime from running two ops on tokens as one kernel.
/// No bit changes.
///
///   pointwise(permute(linear(tokens)))  ->  permute(pointwise(linear(tokens)))
///   add(permute(linear(tokens)), x)     ->  permute(add(linear(tokens), unpermute(x)))
///   size::of(layer_norm(x))             ->  size::of(x), if the norm is rounded for each token
void expose_fusions(ir::Graph& graph);

}  // namespace qatc::passes
