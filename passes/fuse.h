#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Fuses conv-bn-relu and its shorter forms, call site by call site. The numbers do not change.
///
///   relu(batch_norm(conv2d(x)))  ->  conv2d_bn_relu(x)
///   batch_norm(linear(x))        ->  linear_bn(x)
///   relu(add(a, b))              ->  add_relu(a, b)
///
/// A value that something else uses too is never fused away.
void fuse(ir::Graph& graph);

}  // namespace qatc::passes
