#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Cleans up what import leaves. The numbers do not change.
///
///   size::of(x) of a known extent         ->  size::constant
///   size::arithmetic(constant, constant)  ->  size::constant
///   size::check of a constant             ->  nothing
///   reshape(x, size::of(x, 0), -1)        ->  flatten(x)
///   relu(relu(x)), dropout with p = 0     ->  their input
void simplify(ir::Graph& graph);

}  // namespace qatc::passes
