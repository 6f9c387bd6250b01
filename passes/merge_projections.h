#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Makes one product of those of an attention's query, key and value that read the same tokens. No
/// bit changes.
///
///   attention(linear(x, wq), linear(x, wk), linear(x, wv))
///     ->  attention of three slices of linear(x, cat(wq, wk, wv))
void merge_projections(ir::Graph& graph);

}  // namespace qatc::passes
