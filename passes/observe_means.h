#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Has calibration sum each input channel of the static int8 layers, for `correct_bias`.
///
///   conv2d(x, w) {weight_bits=8}  ->  conv2d(observe(x, sums) {observer="channel_mean"}, w)
///
/// The numbers do not change. The state is named `qatc.mean_N`, so that the other observers have
/// the same numbers with it and without.
void observe_means(ir::Graph& graph);

}  // namespace qatc::passes
