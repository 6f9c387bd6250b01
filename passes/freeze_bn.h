#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Commits the graph to eval mode, whose numbers do not change: every batch norm, fused or not,
/// keeps its running statistics for good, and dropout and detach go.
///
///   batch_norm(x, ...) {momentum=0.1}  ->  batch_norm(x, ...)
///   dropout(x)                         ->  x
void freeze_bn(ir::Graph& graph);

}  // namespace qatc::passes
