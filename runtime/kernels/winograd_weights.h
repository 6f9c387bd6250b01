// The weights of a Winograd convolution, in the layouts that WinogradArgs describes.
#pragma once

#include "runtime/kernels/conv.h"

namespace qatc::runtime {

struct WinogradWeights {
  Buffer bytes;
  int64_t channel_bytes;  ///< What each output channel takes of them.
  int64_t block;          ///< The channels of the first block, which is the widest.
  Product product;
};

/// Transformed for F(M,3), where M is 2, 3 or 4.
template <int M>
WinogradWeights transform_weights(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

/// Left as int8 taps, for the kernel to transform.
WinogradWeights pack_taps(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool);

/// Describes the result of `pack_taps`.
WeightWords words_of_taps(const WinogradWeights& taps, const ConvLayer& layer,
                          const Kernels& kernels);

/// The layer's weight, from the result of `pack_taps`.
Tensor unpack_taps(const WinogradWeights& taps, const ConvLayer& layer, const Kernels& kernels);

}  // namespace qatc::runtime
