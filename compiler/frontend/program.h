#pragma once

#include "compiler/ir/graph.h"
#include "runtime/format/program.h"

namespace qatc::frontend {

/// The graph of a .qatc file: the inverse of backend::to_program.
ir::Graph import_program(const runtime::Program& program);

}  // namespace qatc::frontend
