#pragma once

#include "compiler/ir/graph.h"

namespace qatc::backend {

/// Graphviz source. Constants are listed in the nodes that use them; int8 nodes are blue.
std::string to_dot(const ir::Graph& graph);

/// {"nodes": [...]}, as docs/command.md describes it.
std::string to_json(const ir::Graph& graph);

}  // namespace qatc::backend
