#pragma once

#include <llvm/ADT/MapVector.h>

#include "compiler/ir/graph.h"

namespace qatc::backend {

/// A unique name for each node of a converted graph, in its order, but for the output and for the
/// weights and biases, which belong to their layers. docs/integers.md has the rule.
llvm::MapVector<const ir::Node*, std::string> name_layers(const ir::Graph& graph);

/// Whether a node's operand is one of those.
bool is_stored_with(const ir::Node& layer, size_t operand);

}  // namespace qatc::backend
