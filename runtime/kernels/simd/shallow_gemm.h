// The matrix product where a pixel has few words, and the registers are few. Narrowing a whole
// register tile would then take half as long as multiplying it, with the multipliers idle. Here a
// tile is one pixel of two blocks, and is narrowed while the next one's products are under way.
#pragma once

#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

constexpr bool kHasShallowGemm = !kHasDotProduct && kBlockVectors == 2;
constexpr int64_t kMostShallowWords = 64;

/// The weights of two neighbouring blocks, and where their words are in a pixel's window.
class BlockPair {
 public:
  HWY_INLINE BlockPair(const GemmArgs& args, const int32_t* offsets, int64_t channel)
      : offsets_(offsets),
        words_(args.words),
        weights_(args.weights + channel * args.words * 4),
        bias_(args.out.bias + channel) {}

  HWY_INLINE void multiply(const std::byte* pixel, I32 (&sums)[4]) const {
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = load_words(bias_ + i * kLanes);
    const std::byte* blocks[2] = {weights_, weights_ + words_ * kWordBytes};
    const int32_t* offsets = offsets_;
    if (words_ % 2 == 1) add_words<1>(pixel, offsets, blocks, sums);
    do {
      add_words<2>(pixel, offsets, blocks, sums);
    } while (offsets != offsets_ + words_);
    QATC_UNROLL
    for (I32& sum : sums) sum = finished(sum);
  }

 private:
  static constexpr int64_t kWordBytes = 2 * kBytes;

  /// Moves `offsets` and `blocks` past the words.
  template <int Words>
  static HWY_INLINE void add_words(const std::byte* pixel, const int32_t*& offsets,
                                   const std::byte* (&blocks)[2], I32 (&sums)[4]) {
    QATC_UNROLL
    for (int word = 0; word < Words; ++word) {
      const I32 a = broadcast_word(pixel + *offsets++);
      QATC_UNROLL
      for (int i = 0; i < 4; ++i)
        sums[i] = step_from<PairSafeBytes>(sums[i], a,
                                           blocks[i / 2] + word * kWordBytes + i % 2 * kBytes);
    }
    QATC_UNROLL
    for (const std::byte*& block : blocks) block = opaque(block + Words * kWordBytes);
  }

  const int32_t* offsets_;
  int64_t words_;
  const std::byte* weights_;
  const int32_t* bias_;
};

/// Two blocks of `count` neighbouring pixels.
template <Shortcut Ops>
HWY_NOINLINE void shallow_run(const GemmArgs& args, const Writer& shared, const int32_t* offsets,
                              const std::byte* input, int64_t pixel, int64_t count,
                              int64_t channel) {
  // Copies, which no store of bytes can be thought to change.
  const Writer writer = shared;
  const BlockPair pair(args, offsets, channel);
  const int64_t step = args.column_step;
  const Floats multipliers = writer.multipliers<4>(channel);
  I32 sums[4];
  pair.multiply(input, sums);
  for (const int64_t last = pixel + count - 1; pixel != last; ++pixel) {
    const I32 done[4] = {sums[0], sums[1], sums[2], sums[3]};
    if constexpr (Ops == Shortcut::OneAddition)
      writer.prefetch_residual(std::min(pixel + 4, last), channel);
    pair.multiply(input += step, sums);
    writer.write_vector<4, Order::Plain, Ops, true>(done, multipliers, &pixel, channel);
  }
  writer.write_vector<4, Order::Plain, Ops, true>(sums, multipliers, &pixel, channel);
}

/// Computes the whole pairs of blocks, if the layer suits it. Returns how many channels that is.
inline int64_t shallow_gemm(const GemmArgs& args, const Writer& writer) {
  const bool adds = writer.shortcut() == Shortcut::OneAddition;
  if (!adds && writer.shortcut() != Shortcut::Nothing) return 0;
  if (args.words < 2 || args.words > kMostShallowWords) return 0;
  if (args.regions.size() != 1 || args.regions[0].words != args.words) return 0;
  const Region& region = args.regions[0];
  int32_t offsets[kMostShallowWords];
  for (const Segment& segment : region.segments) {
    for (int i = 0; i < segment.words; ++i)
      offsets[segment.first_word + i] = segment.offset + 4 * i;
  }
  // The pixels of a run stay in the first-level cache while all the weights pass by.
  constexpr int64_t kRunPixels = 64;
  const auto run = adds ? shallow_run<Shortcut::OneAddition> : shallow_run<Shortcut::Nothing>;
  const int64_t channels = args.out.channels / kBytes * kBytes;
  for (int64_t y = 0; y < region.rows; ++y) {
    for (int64_t x = 0; x < region.columns; x += kRunPixels) {
      const int64_t count = std::min(kRunPixels, region.columns - x);
      const std::byte* input =
          args.input + (region.input + y * args.row_step + x * args.column_step);
      const int64_t pixel = region.first_pixel + y * args.out_width + x;
      for (int64_t c = 0; c < channels; c += kBytes)
        run(args, writer, offsets, input, pixel, count, c);
    }
  }
  return channels;
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
