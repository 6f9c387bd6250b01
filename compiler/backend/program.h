#pragma once

#include "compiler/ir/graph.h"
#include "runtime/format/program.h"

namespace qatc::backend {

/// A converted graph as the runtime takes it: one instruction for each node.
runtime::Program to_program(const ir::Graph& graph);

}  // namespace qatc::backend
