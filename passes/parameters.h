// Edits to the constants of a folded graph. The nodes that use them stay, and so do pointers to
// those.
#pragma once

#include "compiler/ir/graph.h"
#include "runtime/base/arithmetic.h"

namespace qatc::passes {

/// Whether all but a node's first operand are constants, and no other node uses its weight.
bool has_own_parameters(const ir::Node& node);

/// Gives this node alone a new constant. An optional operand may have been left out so far.
void set_parameter(ir::Graph& graph, ir::Node& node, size_t operand, const Tensor& value);

void set_range(ir::Graph& graph, ir::Node& marker, Interval range);

}  // namespace qatc::passes
