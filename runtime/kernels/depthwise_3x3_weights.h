// The weights of the 3x3 depthwise kernels, whose words are (left, middle, middle, right).
#pragma once

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {

/// The byte of its row's word that each tap has. Taps 2i and 2i + 1 are a safe pair, so the middle
/// tap joins its left neighbour in the outer rows, and its right one in the middle row.
constexpr int64_t kByteOfTap[9] = {0, 1, 3, 0, 2, 3, 0, 1, 3};

/// Blocks of one vector of bytes of channels, as [block][row][channel][4].
struct Depthwise3x3Weights {
  /// A block starts at each of `first_channels`. After the last channel it goes on with the first.
  Depthwise3x3Weights(const ConvLayer& layer, std::span<const int64_t> first_channels,
                      const Kernels& kernels, WeightPool& pool);

  int64_t slots;
  Buffer bytes;
  ChannelTerms terms;
};

/// Whether the layer is depthwise and 3x3, of stride 1 or 2, with float results or multipliers
/// below 1.
bool is_depthwise_3x3(const ConvLayer& layer);

/// Cuts the output into bands. The kernels go down a band and then across, so the CPU must follow
/// one stream for each of its rows.
Split depthwise_3x3_bands(const ConvProblem& problem, int64_t most_rows = 14);

}  // namespace qatc::runtime
