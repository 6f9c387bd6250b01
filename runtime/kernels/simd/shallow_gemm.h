// The matrix product where a pixel has few words, and the registers are few. Narrowing a whole
// register tile would then take half as long as multiplying it, with the multipliers idle. Here a
// tile is one vector of bytes, and is narrowed while the next one's products are under way.
#pragma once

#include "runtime/kernels/simd/pixel_walk.h"
#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

constexpr int64_t kMostShallowWords = 64;
constexpr int kMostUnrolledWords = 16;

/// Neighbouring pixels of one row, and some of their channels.
struct ShallowRun {
  const int32_t* offsets;  ///< Of the words in a pixel's window.
  const std::byte* input;
  int64_t pixel, count;
  int64_t channel;
};

/// Four vectors of channels of one pixel, or two of two. Unless `Words` is 0, a pixel has that many
/// words, and they are neighbours.
template <int Vectors, int Words>
class ShallowTile {
 public:
  static constexpr int kPixels = 4 / Vectors;

  HWY_INLINE ShallowTile(const GemmArgs& args, const ShallowRun& run)
      : offsets_(run.offsets),
        words_(args.words),
        step_(args.column_step),
        weights_(args.weights + run.channel * args.words * 4),
        bias_(args.out.bias + run.channel) {}

  HWY_INLINE void multiply(const std::byte* input, I32 (&sums)[4]) const {
    // Left alone, GCC loads all it can ahead of the loop, and then spills it.
    const int32_t* bias = opaque(bias_);
    const std::byte* weights = opaque(weights_);
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = load_words(bias + i % Vectors * kLanes);
    const std::byte* blocks[2] = {weights, weights + (Words ? Words : words_) * kWordBytes};
    if constexpr (Words > 0) {
      QATC_UNROLL
      for (int word = 0; word < Words; ++word) add_word(input, 4 * word, blocks, word, sums);
    } else {
      const int32_t* offsets = offsets_;
      if (words_ % 2 == 1) add_words<1>(input, offsets, blocks, sums);
      do {
        add_words<2>(input, offsets, blocks, sums);
      } while (offsets != offsets_ + words_);
    }
    QATC_UNROLL
    for (I32& sum : sums) sum = finished(sum);
  }

 private:
  static constexpr int64_t kWordBytes = 2 * kBytes;

  HWY_INLINE void add_word(const std::byte* input, int64_t offset,
                           const std::byte* const (&blocks)[2], int word, I32 (&sums)[4]) const {
    I32 a[4];
    const std::byte* weights[4];
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int v = i % Vectors;
      a[i] = v == 0 ? broadcast_word(input + i / Vectors * step_ + offset) : a[i - v];
      weights[i] = blocks[v / 2] + word * kWordBytes + v % 2 * kBytes;
    }
    step_all<PairSafeBytes>(sums, a, weights);
  }

  /// Moves `offsets` and `blocks` past the words.
  template <int Count>
  HWY_INLINE void add_words(const std::byte* input, const int32_t*& offsets,
                            const std::byte* (&blocks)[2], I32 (&sums)[4]) const {
    QATC_UNROLL
    for (int word = 0; word < Count; ++word) add_word(input, *offsets++, blocks, word, sums);
    QATC_UNROLL
    for (int i = 0; 2 * i < Vectors; ++i) blocks[i] = opaque(blocks[i] + Count * kWordBytes);
  }

  const int32_t* offsets_;
  int64_t words_, step_;
  const std::byte* weights_;
  const int32_t* bias_;
};

template <Shortcut Ops, int Vectors>
HWY_INLINE void write_shallow_tile(const Writer& writer, const I32 (&sums)[4],
                                   const Floats& multipliers, int64_t pixel, int64_t channel) {
  const int64_t pixels[] = {pixel, pixel + 1};
  writer.write_vector<Vectors, Order::Plain, Ops, true>(sums, multipliers, pixels, channel);
}

/// The run has the pixels for one tile at least. Its last tile may overlap the one before.
template <Shortcut Ops, int Vectors, int Words = 0>
HWY_NOINLINE void shallow_run(const GemmArgs& args, const Writer& shared, ShallowRun run) {
  using Tile = ShallowTile<Vectors, Words>;
  // Copies, which no store of bytes can be thought to change.
  const Writer writer = shared;
  const Tile tile(args, run);
  const int64_t step = args.column_step;
  const Floats multipliers = writer.multipliers<Vectors>(run.channel);
  const std::byte* input = run.input + (Words ? run.offsets[0] : 0);
  const int64_t last = run.pixel + run.count - Tile::kPixels;
  I32 sums[4];
  tile.multiply(input, sums);
  for (int64_t pixel = run.pixel; pixel != last;) {
    const I32 done[4] = {sums[0], sums[1], sums[2], sums[3]};
    const int64_t advance = Vectors == 4 ? 1 : std::min<int64_t>(Tile::kPixels, last - pixel);
    if constexpr (Ops == Shortcut::OneAddition)
      writer.prefetch_residual(std::min(pixel + 4 * Tile::kPixels, last), run.channel);
    tile.multiply(input += advance * step, sums);
    write_shallow_tile<Ops, Vectors>(writer, done, multipliers, pixel, run.channel);
    pixel += advance;
  }
  write_shallow_tile<Ops, Vectors>(writer, sums, multipliers, last, run.channel);
}

using ShallowKernel = void (*)(const GemmArgs&, const Writer&, ShallowRun);

/// `neighbours` is the number of a pixel's words if they are neighbours, or else 0.
template <int Vectors, int Words = kMostUnrolledWords>
HWY_INLINE ShallowKernel shallow_kernel(Shortcut ops, int64_t neighbours) {
  using enum Shortcut;
  if constexpr (Words < 4) {
    if (ops == Float) return shallow_run<Float, Vectors>;
    return ops == OneAddition ? shallow_run<OneAddition, Vectors> : shallow_run<Nothing, Vectors>;
  } else {
    if (ops == Nothing && neighbours == Words) return shallow_run<Nothing, Vectors, Words>;
    return shallow_kernel<Vectors, Words - 2>(ops, neighbours);
  }
}

/// Computes the whole blocks, if the layer suits it. Returns how many channels that is.
inline int64_t shallow_gemm(const GemmArgs& args, const Writer& writer) {
  const Shortcut ops = writer.shortcut();
  if (ops != Shortcut::Nothing && ops != Shortcut::OneAddition && ops != Shortcut::Float) return 0;
  if (args.words < 2 || args.words > kMostShallowWords) return 0;
  int32_t offsets[kMostShallowWords];
  if (!find_word_offsets(args, offsets)) return 0;
  const Region& region = args.regions[0];
  const int64_t neighbours = region.segments.size() == 1 ? args.words : 0;
  const ShallowKernel two_blocks = shallow_kernel<4>(ops, neighbours);
  const ShallowKernel one_block = shallow_kernel<2>(ops, neighbours);
  const int64_t unit = region.columns > 1 ? kBlock : 2 * kBlock;
  const int64_t channels = args.out.channels / unit * unit;
  // The pixels of a run stay in the first-level cache while all the weights pass by.
  constexpr int64_t kRunPixels = 64;
  for (int64_t y = 0; y < region.rows; ++y) {
    for (int64_t x = 0, count = 0; x < region.columns; x += count) {
      count = region.columns - x <= kRunPixels + 1 ? region.columns - x
                                                   : kRunPixels;  // None is left alone.
      ShallowRun run{offsets,
                     args.input + (region.input + y * args.row_step + x * args.column_step),
                     region.first_pixel + y * args.out_width + x, count, 0};
      for (; run.channel + 2 * kBlock <= channels; run.channel += 2 * kBlock)
        two_blocks(args, writer, run);
      if (run.channel < channels) one_block(args, writer, run);
    }
  }
  return channels;
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
