#include "runtime/kernels/quad_weights.h"

#include <bit>
#include <cstring>

#include "runtime/kernels/depthwise_3x3_weights.h"

namespace qatc::runtime {
namespace {

/// The least and the greatest sum of a channel.
Pair sums_of(const ConvLayer& layer, int64_t channel) {
  const int64_t bias = layer.bias.values<int32_t>()[channel];
  Pair sums{bias, bias};
  for (const int64_t w :
       layer.weight.values<int8_t>().subspan(channel * layer.depth(), layer.depth())) {
    const int64_t at_zero = -layer.input_zero_point * w;
    sums[0] += at_zero + UINT8_MAX * std::min<int64_t>(w, 0);
    sums[1] += at_zero + UINT8_MAX * std::max<int64_t>(w, 0);
  }
  return sums;
}

/// The byte of a channel that gives no other. Trained networks have a few such dead channels, whose
/// weights are so small that the bias nearly fills int32.
std::optional<uint8_t> constant_of(const ConvLayer& layer, int64_t channel) {
  const auto byte = [&](int64_t sum) {
    return layer.epilogue.stage.narrow(static_cast<float>(sum) * layer.multipliers[channel]);
  };
  const auto [least, greatest] = sums_of(layer, channel);
  const bool is_constant =
      least >= INT32_MIN && greatest <= INT32_MAX && byte(least) == byte(greatest);
  return is_constant ? std::optional(byte(least)) : std::nullopt;
}

/// As [group][terms, then words][block][channel]. The first `threes` blocks are in groups of three,
/// and the rest in groups of `others`. `tap(word, byte)` is an index into a channel's weights, or
/// -1.
Buffer pack(const ConvLayer& layer, int64_t words, int64_t threes, int64_t others,
            const std::function<int64_t(int64_t, int64_t)>& tap, const Kernels& kernels,
            WeightPool& pool) {
  const ChannelTerms terms(layer, kernels.input_offset, layer.outputs(), kernels, std::identity());
  Buffer packed = pool.take(quad_blocks(layer, kernels) * (kQuadTerms + words) * kernels.lanes * 4);
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    const bool is_in_three = c < threes * kernels.lanes;
    const int64_t width = (is_in_three ? 3 : others) * kernels.lanes;
    const int64_t in_group = (is_in_three ? c : c - threes * kernels.lanes) % width;
    const auto at = [&](int64_t vector) {
      return packed.get() + 4 * ((c - in_group) * (kQuadTerms + words) + vector * width + in_group);
    };
    const std::optional<uint8_t> constant = constant_of(layer, c);
    const uint32_t bias =
        std::bit_cast<uint32_t>(kQuadOrigin) + (constant ? *constant : terms.bias()[c]);
    const float multiplier = constant ? 1 : layer.multipliers[c];
    const float offset = -kQuadOrigin * multiplier;
    std::memcpy(at(0), &bias, 4);
    std::memcpy(at(1), &multiplier, 4);
    std::memcpy(at(2), &offset, 4);
    for (int64_t i = 0; !constant && i < 4 * words; ++i) {
      if (const int64_t index = tap(i / 4, i % 4); index >= 0)
        at(kQuadTerms + i / 4)[i % 4] = layer.weight.data()[c * layer.depth() + index];
    }
  }
  return packed;
}

}  // namespace

bool can_narrow_to_quads(const ConvLayer& layer) {
  const auto& [kind, stage, interval, post_ops] = layer.epilogue;
  if (kind != Epilogue::Kind::Quantized || !post_ops.empty() || !layer.shrinks() ||
      stage.zero_point != 0 || stage.low != 0 || stage.high != UINT8_MAX) {
    return false;
  }
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    const auto [least, greatest] = sums_of(layer, c);
    const bool fits =
        layer.multipliers[c] >= 0 && std::max(-least, greatest) < static_cast<int64_t>(kQuadOrigin);
    if (!fits && !constant_of(layer, c)) return false;
  }
  return true;
}

Buffer pack_quad_expansion(const ConvLayer& layer, bool has_stem_taps, const Kernels& kernels,
                           WeightPool& pool) {
  const auto tap = [&](int64_t word, int64_t byte) -> int64_t {
    if (has_stem_taps) return kStemTaps[word][byte];
    return 4 * word + byte < layer.depth() ? weight_index(layer, 4 * word + byte) : -1;
  };
  const int64_t threes = blocks_in_threes(quad_blocks(layer, kernels), kernels.has_few_registers());
  return pack(layer, ceil_div(layer.depth(), 4), threes, 2, tap, kernels, pool);
}

Buffer pack_quad_depthwise(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool) {
  const int64_t stride = layer.window.stride[1];
  const int64_t windows = quad_windows(stride, kernels.has_dot_product);
  const auto tap = [&](int64_t word, int64_t byte) -> int64_t {
    const int64_t middle = word % windows * stride;
    for (int64_t column = 0; column < 3; ++column) {
      const int64_t index = word / windows * 3 + column;
      const int64_t turned = (middle + column + 3) % kQuadPixels;
      if (byte == (kernels.has_dot_product ? turned : kByteOfTap[index])) return index;
    }
    return -1;
  };
  return pack(layer, 3 * windows, 0, 1, tap, kernels, pool);
}

}  // namespace qatc::runtime
