// Packs the weights and terms of the kernels on quads, as quad_args.h lays them out.
#pragma once

#include "runtime/kernels/conv.h"

namespace qatc::runtime {

inline int64_t quad_blocks(const ConvLayer& layer) {
  return ceil_div(layer.outputs(), kQuadChannels);
}

/// Whether its epilogue does no more than clamp to a byte, as is usual with a ReLU, and its sums
/// suit `kQuadOrigin`.
bool can_narrow_to_quads(const ConvLayer& layer);

/// A pointwise layer, or a 3x3 one on RGB.
Buffer pack_quad_expansion(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

Buffer pack_quad_depthwise(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

}  // namespace qatc::runtime
