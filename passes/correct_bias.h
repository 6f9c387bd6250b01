#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Gives each layer whose input has known means the bias with which its nearest weights are right
/// on average (Nagel et al., 2019).
///
///   conv2d(observe(x, sums), w, b)  ->  conv2d(x, w, b + (w - round(w)) * mean(x))
///
/// The float numbers change by that shift. Padding is taken to hold the mean too.
void correct_bias(ir::Graph& graph);

}  // namespace qatc::passes
