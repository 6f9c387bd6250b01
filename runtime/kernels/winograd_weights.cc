#include "runtime/kernels/winograd_weights.h"

#include <cstring>

namespace qatc::runtime {
namespace {

/// The weight transforms, scaled to integers: by 2 for F(2,3), 6 for F(3,3) and 24 for F(4,3).
/// Three rows of the last lack a factor of 4, which is in its output transform. So any weight and
/// any input add up within int16, as PairedShorts needs.
template <int M>
constexpr int16_t kWeightTransform[M + 2][3] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
template <>
constexpr int16_t kWeightTransform<3>[5][3] = {
    {3, 0, 0}, {-3, -3, -3}, {-1, 1, -1}, {1, 2, 4}, {0, 0, 6}};
template <>
constexpr int16_t kWeightTransform<4>[6][3] = {{6, 0, 0}, {-1, -1, -1}, {-1, 1, -1},
                                               {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

/// out[i] = g[0] * a[i] + g[1] * a[step + i] + g[2] * a[2 * step + i], for i below `count`.
inline void combine(const int16_t (&g)[3], const int16_t* __restrict a, int64_t step, int64_t count,
                    int16_t* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<int16_t>(g[0] * a[i] + g[1] * a[step + i] + g[2] * a[2 * step + i]);
  }
}

/// One block's weights as [tap][word][channel][2].
std::vector<int16_t> gather_taps(const ConvLayer& layer, int64_t first, int64_t width) {
  const int64_t inputs = layer.group_inputs();
  const int64_t channels = std::min(width, layer.outputs() - first);
  const int64_t plane = 2 * winograd_words(inputs) * width;
  const int8_t* weights = layer.weight.values<int8_t>().data() + first * inputs * 9;
  std::vector<int16_t> taps(9 * plane);
  for (int64_t i = 0; i < inputs; i += 2) {
    for (int64_t t = 0; t < 9; ++t) {
      const int8_t* from = weights + i * 9 + t;
      int16_t* to = &taps[t * plane + i * width];
      for (int64_t c = 0; c < channels; ++c, from += inputs * 9) {
        to[2 * c] = int16_t{from[0]};
        to[2 * c + 1] = i + 1 < inputs ? int16_t{from[9]} : int16_t{0};
      }
    }
  }
  return taps;
}

/// Writes the correction of PairedShorts ahead of one coefficient's words.
void write_correction(int16_t* packed, int64_t words, int64_t width, int64_t word_pairs) {
  std::vector<uint32_t> halves(2 * width);
  for (int64_t word = 0; word < words; ++word) {
    if (!starts_pair(word, word_pairs)) continue;
    const int16_t* first = packed + (1 + word) * 2 * width;
    const int16_t* last = first + 4 * width;
    for (int64_t i = 0; i < 2 * width; ++i) halves[i] -= static_cast<uint32_t>(first[i] * last[i]);
  }
  for (int64_t c = 0; c < width; ++c) {
    const uint32_t correction = halves[2 * c] + halves[2 * c + 1];
    std::memcpy(packed + 2 * c, &correction, sizeof correction);
  }
}

/// Calls `action(place among the packed taps, index in the layer's weight, bits to flip)`; see
/// WinogradArgs::weights.
template <class Action>
void for_each_tap(const ConvLayer& layer, const Kernels& kernels, const Action& action) {
  const int64_t inputs = layer.group_inputs();
  const int64_t lanes = kernels.lanes;
  const bool by_block = kernels.has_few_registers();
  const int64_t row = (by_block ? 6 : 4) * lanes;
  const int64_t column = (by_block ? 2 : 3 * inputs) * lanes;
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    const int64_t first = c - c % (by_block ? kernels.block : lanes);
    const int64_t width = kernels.block_width(first, layer.outputs());
    const int64_t lane = c % lanes;
    for (int64_t i = 0; i < inputs; ++i) {
      const int64_t word = i / 2;
      const int64_t start = by_block ? 18 * (word * width + c - lane - first) + 2 * lane + i % 2
                                     : word / 2 * 3 * row + 4 * lane + i % 2 * 2 + word % 2;
      const auto flip = static_cast<std::byte>(by_block || word % 2 == 1 ? 0 : kLowTapOffset);
      for (int64_t y = 0; y < 3; ++y) {
        for (int64_t x = 0; x < 3; ++x)
          action(9 * first * inputs + start + y * row + x * column,
                 (c * inputs + i) * 9 + 3 * y + x, flip);
      }
    }
  }
}

}  // namespace

template <int M>
WinogradWeights transform_weights(const ConvLayer& layer, const Kernels& kernels,
                                  WeightPool& pool) {
  const int64_t words = winograd_words(layer.group_inputs());
  const int64_t channel_bytes = int64_t{M + 2} * (M + 2) * (1 + words) * 4;
  const Buffer bytes = pool.take(round_up(layer.outputs(), kernels.lanes) * channel_bytes);
  // On AVX2 a pair saves so little that it takes this many inputs to pay for the corrections.
  const int64_t least_paired_inputs = kernels.has_dot_product ? 0 : 64;
  const bool paired = kernels.prefers_pairs() && layer.group_inputs() >= least_paired_inputs;
  const int64_t block = paired ? kPairedVectors * kernels.lanes : kernels.block;
  for (int64_t first = 0; first < layer.outputs(); first += block) {
    const int64_t width = std::min(block, kernels.block_width(first, layer.outputs()));
    const int64_t plane = 2 * words * width;
    const std::vector<int16_t> taps = gather_taps(layer, first, width);
    std::vector<int16_t> columns(3 * plane);
    auto* to = as<int16_t>(bytes.get() + first * channel_bytes);
    for (const auto& horizontal : kWeightTransform<M>) {
      for (int64_t y = 0; y < 3; ++y)
        combine(horizontal, &taps[3 * y * plane], plane, plane, &columns[y * plane]);
      for (const auto& vertical : kWeightTransform<M>) {
        combine(vertical, columns.data(), plane, plane, to + 2 * width);
        if (paired) write_correction(to, words, width, kernels.word_pairs);
        to += 2 * width + plane;
      }
    }
  }
  return {bytes, channel_bytes, std::min(block, kernels.block_width(0, layer.outputs())),
          paired ? Product::PairedShorts : Product::Shorts};
}

template WinogradWeights transform_weights<2>(const ConvLayer&, const Kernels&, WeightPool&);
template WinogradWeights transform_weights<3>(const ConvLayer&, const Kernels&, WeightPool&);
template WinogradWeights transform_weights<4>(const ConvLayer&, const Kernels&, WeightPool&);

WinogradWeights pack_taps(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool) {
  const int64_t channel_bytes = 18 * winograd_words(layer.group_inputs());
  const Buffer bytes = pool.take(round_up(layer.outputs(), kernels.lanes) * channel_bytes);
  for_each_tap(
      layer, kernels,
      [to = bytes.get(), from = layer.weight.data()](int64_t place, int64_t index, std::byte flip) {
        to[place] = from[index] ^ flip;
      });
  return {bytes, channel_bytes, kernels.block_width(0, layer.outputs()), Product::Shorts};
}

WeightWords words_of_taps(const WinogradWeights& taps, const ConvLayer& layer,
                          const Kernels& kernels) {
  if (kernels.has_few_registers()) {
    return {.data = taps.bytes.get(),
            .interleaved = kernels.block / kernels.lanes,
            .word_step = 9,
            .tap_step = {3, 1},
            .is_in_halves = true};
  }
  return {.data = taps.bytes.get(),
          .interleaved = 1,
          .word_step = 3,
          .tap_step = {1, 3 * layer.group_inputs() / 4},
          .bytes = {0, 2, 1, 3},
          .flipped = kLowTapOffset << 16 | kLowTapOffset};
}

Tensor unpack_taps(const WinogradWeights& taps, const ConvLayer& layer, const Kernels& kernels) {
  Tensor weight(DType::I8, layer.weight.shape());
  for_each_tap(
      layer, kernels,
      [to = weight.data(), from = taps.bytes.get()](int64_t place, int64_t index, std::byte flip) {
        to[index] = from[place] ^ flip;
      });
  return weight;
}

}  // namespace qatc::runtime
