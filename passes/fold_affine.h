#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Moves a gain and a shift for each channel, such as a layer scale or a batch norm spelled as
/// arithmetic, into the layer before it. The numbers change by float rounding.
///
///   affine(conv2d(x, w, b), gain, shift)  ->  conv2d(x, w * gain, b * gain + shift)
///
/// The products stay expressions, so training still reaches all four.
void fold_affine(ir::Graph& graph);

}  // namespace qatc::passes
