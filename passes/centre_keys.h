#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Gives the projection of an int8 attention's keys the bias with which their mean is 0. What all
/// keys share adds the same to each score of a query, so the softmax does not see it, but it takes
/// up the range in which they are rounded. The float model stays the same.
///
///   attention(q, permute(reshape(linear(x, w, b) {token_centre=c})), v)
///     ->  attention(q, permute(reshape(linear(x, w, -w @ c) {token_centre=c})), v)
void centre_keys(ir::Graph& graph);

}  // namespace qatc::passes
