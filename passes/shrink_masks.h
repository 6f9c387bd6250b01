#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Keeps an attention's mask from taking memory for each score. A padding mask is not expanded over
/// the queries, and a causal one becomes a flag. No bit changes, unless a score is not finite.
///
///   attention(..., where(expand(mask), 0, -inf))  ->  attention(..., where(mask, 0, -inf))
///   attention(..., where(mask & (key <= query), 0, -inf))  ->  the same, with `causal`
void shrink_masks(ir::Graph& graph);

}  // namespace qatc::passes
