// Packs the weights and terms of the kernels on quads, as quad_args.h lays them out.
#pragma once

#include "runtime/kernels/conv.h"

namespace qatc::runtime {

inline int64_t quad_blocks(const ConvLayer& layer) {
  return ceil_div(layer.outputs(), kQuadChannels);
}

/// A pointwise layer, or a 3x3 one on RGB.
Buffer pack_quad_expansion(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

Buffer pack_quad_depthwise(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

}  // namespace qatc::runtime
