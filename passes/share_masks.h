#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Where the layers of a transformer each turn one mask into the same bias, they share the first.
/// No bit changes.
///
///   attention(..., where(mask, 0, -inf)), attention(..., where(mask, 0, -inf))  ->  one where
void share_masks(ir::Graph& graph);

}  // namespace qatc::passes
