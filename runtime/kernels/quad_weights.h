// Packs the weights and terms of the kernels on quads, as quad_args.h lays them out.
#pragma once

#include "runtime/kernels/conv.h"

namespace qatc::runtime {

inline int64_t quad_blocks(const ConvLayer& layer, const Kernels& kernels) {
  return ceil_div(layer.outputs(), kernels.lanes);
}

/// Whether its epilogue does no more than clamp to a byte, as is usual with a ReLU, and its sums
/// suit `kQuadOrigin`.
bool can_narrow_to_quads(const ConvLayer& layer);

/// For windows from `stem_windows`, or else for those of WindowWeights.
Buffer pack_quad_expansion(const ConvLayer& layer, bool has_stem_taps, const Kernels& kernels,
                           WeightPool& pool);

Buffer pack_quad_depthwise(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

}  // namespace qatc::runtime
