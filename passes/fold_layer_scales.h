#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Moves a gain and a shift for each channel, as DINOv2 and ConvNeXt have them, into the
/// scales and the bias of an int8 layer on tokens. The numbers change by float rounding alone.
///
///   linear(tokens, w, b) * gain  ->  linear(tokens, w * gain, b * gain)
///   affine(permute(linear(tokens, w, b)), gain, shift)
///     ->  permute(linear(tokens, w * gain, b * gain + shift))
void fold_layer_scales(ir::Graph& graph);

}  // namespace qatc::passes
