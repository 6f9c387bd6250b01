#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Computes an attention's bias before it is expanded, so that a padding mask takes memory for each
/// key and not for each score. No bit changes.
///
///   where(expand(mask), 0, -inf)  ->  expand(where(mask, 0, -inf))
///
/// Within the mask, `arange(queries) >= 0` becomes true. Hugging Face's encoders start theirs so.
void shrink_masks(ir::Graph& graph);

}  // namespace qatc::passes
