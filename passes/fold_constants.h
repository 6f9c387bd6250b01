#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Computes what depends on no input, such as a normalized or transposed weight. The numbers do not
/// change. It runs at conversion, because until then the parameters behind it may be trained.
///
///   aten(constant, constant)  ->  constant
void fold_constants(ir::Graph& graph);

}  // namespace qatc::passes
