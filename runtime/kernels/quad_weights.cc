#include "runtime/kernels/quad_weights.h"

#include <cstring>

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// As [group][terms, then words][block][channel]. The first `threes` blocks are in groups of three,
/// and the rest in groups of `others`. `tap(word, byte)` is an index into a channel's weights, or
/// -1.
Buffer pack(const ConvLayer& layer, int64_t words, int64_t threes, int64_t others,
            const std::function<int64_t(int64_t, int64_t)>& tap, const Kernels& kernels,
            WeightPool& pool) {
  const ChannelTerms terms(layer, kernels.input_offset, layer.outputs(), kernels, std::identity());
  Buffer packed = pool.take(quad_blocks(layer) * (kQuadTerms + words) * kQuadChannels * 4);
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    const bool is_in_three = c < threes * kQuadChannels;
    const int64_t width = (is_in_three ? 3 : others) * kQuadChannels;
    const int64_t in_group = (is_in_three ? c : c - threes * kQuadChannels) % width;
    const auto at = [&](int64_t vector) {
      return packed.get() + 4 * ((c - in_group) * (kQuadTerms + words) + vector * width + in_group);
    };
    std::memcpy(at(0), &terms.bias()[c], 4);
    std::memcpy(at(1), &terms.multipliers()[c], 4);
    for (int64_t i = 0; i < 4 * words; ++i) {
      if (const int64_t index = tap(i / 4, i % 4); index >= 0)
        at(kQuadTerms + i / 4)[i % 4] = layer.weight.data()[c * layer.depth() + index];
    }
  }
  return packed;
}

}  // namespace

Buffer pack_quad_expansion(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool) {
  const auto tap = [&](int64_t word, int64_t byte) {
    return is_pointwise(layer.window) ? 4 * word + byte : kStemTaps[word][byte];
  };
  return pack(layer, ceil_div(layer.depth(), 4), blocks_in_threes(quad_blocks(layer)), 2, tap,
              kernels, pool);
}

Buffer pack_quad_depthwise(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool) {
  const int64_t stride = layer.window.stride[1];
  const int64_t windows = kQuadPixels / stride;
  const auto tap = [&](int64_t word, int64_t byte) {
    const int64_t middle = word % windows * stride;
    const int64_t column = (byte + 1 - middle + kQuadPixels) % kQuadPixels;
    return column < 3 ? word / windows * 3 + column : -1;
  };
  return pack(layer, 3 * windows, 0, 1, tap, kernels, pool);
}

}  // namespace qatc::runtime
