#pragma once

#include "compiler/ir/graph.h"

namespace qatc::ir {

/// The type that the op table gives `spec`. Operands or attributes that break it are an Error.
Type infer_type(const NodeSpec& spec);

/// Throws Error, naming the node, unless every node is as the op table says, every operand comes
/// before its users, the use lists are true, and one output ends the graph.
void verify(const Graph& graph);

}  // namespace qatc::ir
