#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Turns a transposed convolution into a plain one that computes each phase of the stride as
/// channels of its own, and then interleaves those. No product with an inserted zero is left. In
/// int8 the numbers do not change, and in float only the order of the sums does.
///
///   conv2d(x, w) {transposed=1, stride=[2,2]}  ->  slice(reshape(permute(reshape(conv2d(x, w')))))
void split_transposed(ir::Graph& graph);

}  // namespace qatc::passes
