#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// A graph in two, for a caller that runs it many times with some inputs the same, as a decoder is
/// run on one encoder's result. No bit changes.
struct SplitGraph {
  ir::Graph first;   ///< Takes the fixed inputs, and gives all that the second needs of them.
  ir::Graph second;  ///< Takes the other inputs and then those results, and gives the outputs.
};

/// `fixed` has the numbers of some inputs.
SplitGraph split_at_inputs(const ir::Graph& graph, std::span<const int64_t> fixed);

}  // namespace qatc::passes
