// The matrix product where a pixel has few words, on CPUs with spare adders. Those do most of the
// narrowing, and the multiplications leave them idle. So a register tile is narrowed, a vector at a
// time, between the first words of the next tile. There are registers for both.
#pragma once

#include "runtime/kernels/simd/pixel_walk.h"
#include "runtime/kernels/simd/tile_walks.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// A tile is so short that its weights must come from the first-level cache.
constexpr int64_t kMostPipelinedWords = 128;

/// A step on the lower half of the lanes, which takes Zen 4 half the time. The rest become rubbish.
HWY_INLINE I32 step_lower_half(I32 sum, I32 a, I32 w) {
#if defined(QATC_AVX512_VNNI)
  asm("vpdpbusd %t2, %t1, %t0" : "+v"(sum.raw) : "v"(a.raw), "v"(w.raw));
  return sum;
#else
  return AnyBytes::step(sum, a, w);
#endif
}

/// Two words, in every pair of lanes.
HWY_INLINE I32 broadcast_words(const void* from) {
#if defined(QATC_AVX512_VNNI)
  I32 words;  // In assembly for the reason that `broadcast_word` gives.
  asm("vpbroadcastq %1, %0" : "=v"(words.raw) : "m"(*static_cast<const std::byte(*)[8]>(from)));
  return words;
#else
  int64_t words = 0;
  std::memcpy(&words, from, sizeof words);
  return hn::BitCast(kI32, hn::Set(hn::ScalableTag<int64_t>(), words));
#endif
}

/// Sweeps the pixels of a region past one block of channels, which is `Halves` half vectors wide. A
/// pixel has at least `Lead` words, over which the narrowing is spread. `IsWhole` says that no lane
/// is past the last channel.
template <bool IsPointwise, int Halves, Shortcut Ops, int Lead, bool IsWhole = false>
class PipelinedBlock {
 public:
  static HWY_NOINLINE void compute(const GemmArgs& args, const Writer& writer,
                                   const int32_t* offsets, int64_t channel) {
    PipelinedBlock block(args, writer, channel);
    I32 side_by_side[kStepWords == 2 ? (1 + kMostPipelinedWords / 2) * kSums : 1];
    if constexpr (kStepWords == 2) block.put_side_by_side(side_by_side);
    block.sweep(Walk(args, offsets), args.regions[0].rows * args.regions[0].columns);
  }

 private:
  /// With 16 channels each multiplication would need a load of its own, and 24 would leave lanes
  /// idle. So a step takes two words there, and a channel has two lanes, which are added at the
  /// end.
  static constexpr int kStepWords = IsPointwise && Halves <= 3 ? 2 : 1;
  static constexpr int kVectors = (Halves + 1) / 2;
  static constexpr int kSums = kStepWords == 2 ? Halves : kVectors;  ///< Of a pixel.
  static constexpr int kWritten = written_vectors(kVectors);
  /// Twelve sums, since with eight Zen 5 never makes up for a delay: it has that many
  /// multiplications under way. At 16 channels, twelve would take too many addresses.
  static constexpr int kRows = kStepWords == 2 ? 4 : std::min(12 / kWritten, 8);
  static constexpr int kTile = kRows * kWritten;
  /// What a word of each channel takes among the weights.
  static constexpr int64_t kWordBytes = kSums * kBytes / kStepWords;
  using Walk = std::conditional_t<IsPointwise, PointwiseWalk<kRows>, WindowWalk<kRows>>;
  using Sums = I32[kRows][kSums];

  // It has copies of all it needs, which no store of bytes can be thought to change.
  HWY_INLINE PipelinedBlock(const GemmArgs& args, const Writer& writer, int64_t channel)
      : writer_(writer),
        multipliers_(writer.multipliers<kWritten>(channel)),
        words_(args.words),
        weights_(args.weights + channel * words_ * 4),
        bias_(args.out.bias + channel),
        next_weights_(weights_ + words_ * kVectors * kBytes, words_ * kBlock * 4,
                      args.regions[0].rows * args.regions[0].columns / kRows * (words_ / 4)) {
    writer_.skip<Ops>(args.regions[0].first_pixel, channel);
  }

  /// Copies the bias and the weights for steps of two words, and goes on with the copies.
  HWY_INLINE void put_side_by_side(I32* to) {
    const auto append = [&](const auto& first, const auto& second) HWY_ATTR {
      QATC_UNROLL
      for (int h = 0; h < Halves; ++h) {
        *to++ = h % 2 == 0 ? hn::InterleaveWholeLower(kI32, first(h / 2), second(h / 2))
                           : hn::InterleaveWholeUpper(kI32, first(h / 2), second(h / 2));
      }
    };
    const int32_t* const bias = std::exchange(bias_, reinterpret_cast<const int32_t*>(to));
    append([&](int v) HWY_ATTR { return load_words(bias + v * kLanes); },
           [](int /*v*/) HWY_ATTR { return hn::Zero(kI32); });
    const std::byte* from = std::exchange(weights_, reinterpret_cast<const std::byte*>(to));
    for (int64_t word = 0; word < words_; word += 2, from += 2 * kVectors * kBytes) {
      append([&](int v) HWY_ATTR { return load_words(from + v * kBytes); },
             [&](int v) HWY_ATTR { return load_words(from + (kVectors + v) * kBytes); });
    }
  }

  /// The last tile may overlap the one before, but a single pixel that is left over, as on a 7x7
  /// map, goes alone. The writer stands at the tile that it is to write next.
  HWY_INLINE void sweep(Walk walk, int64_t pixels) {
    const bool leaves_one = pixels % kRows == 1;
    Sums sums;
    start(sums);
    add_words_from(0, walk, sums);
    for (int64_t left = pixels - kRows - leaves_one; left > 0; left -= kRows) {
      const int64_t advance = std::min<int64_t>(left, kRows);
      walk.skip_pixels(advance);
      if constexpr (Ops == Shortcut::OneAddition) {
        QATC_UNROLL
        for (int r = 0; r < kRows; ++r) writer_.prefetch_residual(2 * kRows + r, 0);
      }
      add_lead_and_write(walk, sums);
      writer_.skip<Ops>(advance);
      add_words_from(Lead, walk, sums);
    }
    Floats scaled;
    QATC_UNROLL
    for (int i = 0; i < kTile; ++i) narrow(sums, i, scaled);
    if (leaves_one) compute_next_alone(walk);
  }

  HWY_INLINE void compute_next_alone(const Walk& walk) const {
    I32 sums[1][kSums];
    start(sums);
    for (int64_t word = 0; word < words_; word += kStepWords)
      add_step(walk, word, weights_, sums, kRows);
    I32 four[4];
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) four[i] = total(sums[0], i % kWritten % kVectors);
    const int64_t pixels[] = {kRows, kRows, kRows, kRows};
    writer_.write_vector<kWritten, Order::Plain, Ops, IsWhole>(four, multipliers_, pixels, 0);
  }

  template <int Rows>
  HWY_INLINE void start(I32 (&sums)[Rows][kSums]) const {
    QATC_UNROLL
    for (int i = 0; i < Rows * kSums; ++i)
      sums[i / kSums][i % kSums] = load_words(bias_ + i % kSums * kLanes);
  }

  /// Writes `sums`, and starts the walk's tile in their place.
  HWY_INLINE void add_lead_and_write(const Walk& walk, Sums& sums) {
    Sums done;
    QATC_UNROLL
    for (int i = 0; i < kRows * kSums; ++i)
      done[i / kSums][i % kSums] = finished(sums[i / kSums][i % kSums]);
    start(sums);
    Floats scaled;
    weights_ = opaque(weights_);
    QATC_UNROLL
    for (int word = 0; word < Lead; word += kStepWords) {
      add_step(walk, word, weights_, sums);
      QATC_UNROLL
      for (int i = kTile * word / Lead; i < kTile * (word + kStepWords) / Lead; ++i)
        narrow(done, i, scaled);
      if ((word + kStepWords) % 4 == 0) next_weights_.step();
    }
  }

  HWY_INLINE void add_words_from(int64_t first, Walk walk, Sums& sums) {
    const std::byte* weights = weights_ + first * kWordBytes;
    const std::byte* const end = walk.position() + 4 * words_;
    for (walk.skip_words(first); end - walk.position() >= 16; walk.skip_words(4)) {
      QATC_UNROLL
      for (int word = 0; word < 4; word += kStepWords) add_step(walk, word, weights, sums);
      weights += 4 * kWordBytes;
      next_weights_.step();
    }
    for (; walk.position() != end; walk.skip_words(kStepWords)) {
      add_step(walk, 0, weights, sums);
      weights += kStepWords * kWordBytes;
    }
  }

  /// `word` counts from where the walk and `weights` stand.
  template <int Rows>
  static HWY_INLINE void add_step(const Walk& walk, int64_t word, const std::byte* weights,
                                  I32 (&sums)[Rows][kSums], int first_row = 0) {
    // Short of registers, GCC would load these again for each pixel.
    I32 w[kSums];
    QATC_UNROLL
    for (int v = 0; v < kSums; ++v)
      w[v] = finished(load_words(weights + word * kWordBytes + v * kBytes));
    const std::byte* inputs[Rows];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) inputs[r] = walk.word(first_row + r, word);
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const I32 a = kStepWords == 2 ? broadcast_words(inputs[r]) : broadcast_word(inputs[r]);
      QATC_UNROLL
      for (int v = 0; v < kSums; ++v) {
        const bool is_half = kStepWords == 1 && 2 * v + 1 == Halves;
        sums[r][v] =
            is_half ? step_lower_half(sums[r][v], a, w[v]) : AnyBytes::step(sums[r][v], a, w[v]);
      }
    }
  }

  /// Vector `v` of a pixel's channels.
  static HWY_INLINE I32 total(const I32 (&sums)[kSums], int v) {
    if constexpr (kStepWords == 1) return finished(sums[v]);
    const I32 low = finished(sums[2 * v]);
    const I32 high = finished(sums[std::min(2 * v + 1, kSums - 1)]);
    return hn::Add(hn::ConcatEven(kI32, high, low), hn::ConcatOdd(kI32, high, low));
  }

  /// Scales vector `index` of a tile, and writes `scaled` with every fourth.
  HWY_INLINE void narrow(const Sums& sums, int index, Floats& scaled) const {
    const int row = index / kWritten;
    const int v = index % kWritten;
    if (v < kVectors) {
      scaled.part[index % 4] = in_turn(
          writer_.scale<Ops, IsWhole>(total(sums[row], v), multipliers_.part[v], row, v * kLanes));
    } else {
      scaled.part[index % 4] = scaled.part[0];
    }
    if (index % 4 < 3) return;
    const int64_t first = row + 1 - 4 / kWritten;
    const int64_t pixels[] = {first, first + 1, first + 2, first + 3};
    writer_.write_scaled<kWritten, Order::Plain, Ops, IsWhole>(scaled, pixels, 0);
  }

  Writer writer_;
  Floats multipliers_;
  int64_t words_;
  const std::byte* weights_;
  const int32_t* bias_;
  Prefetcher next_weights_;
};

using PipelinedKernel = void (*)(const GemmArgs&, const Writer&, const int32_t*, int64_t);

/// For a last block of `width` channels. Of the odd numbers of half vectors, 24 and 40 are common.
template <bool IsPointwise, Shortcut Ops, int Lead>
PipelinedKernel partial_kernel(int64_t width) {
  const int64_t halves = ceil_div(width, kLanes / 2);
  if (halves <= 2) return PipelinedBlock<IsPointwise, 2, Ops, Lead>::compute;
  if (halves == 3) return PipelinedBlock<IsPointwise, 3, Ops, Lead>::compute;
  if (halves == 4) return PipelinedBlock<IsPointwise, 4, Ops, Lead>::compute;
  if (halves == 5) return PipelinedBlock<IsPointwise, 5, Ops, Lead>::compute;
  if (halves == 6) return PipelinedBlock<IsPointwise, 6, Ops, Lead>::compute;
  return PipelinedBlock<IsPointwise, 8, Ops, Lead>::compute;
}

/// Returns how many channels it has computed.
template <bool IsPointwise, Shortcut Ops, int Lead>
int64_t pipelined_blocks(const GemmArgs& args, const Writer& writer, const int32_t* offsets) {
  const int64_t rest = args.out.channels % kBlock;
  const int64_t whole = args.out.channels - rest;
  for (int64_t channel = 0; channel < whole; channel += kBlock)
    PipelinedBlock<IsPointwise, 8, Ops, Lead, true>::compute(args, writer, offsets, channel);
  // Windows with an addition are too rare to be worth 60 KB of code for their last block.
  if constexpr (IsPointwise || Ops != Shortcut::OneAddition) {
    if (rest > 0) partial_kernel<IsPointwise, Ops, Lead>(rest)(args, writer, offsets, whole);
    return args.out.channels;
  }
  return whole;
}

template <Shortcut Ops, int Lead>
int64_t pipelined_gemm_with(const GemmArgs& args, const Writer& writer) {
  int32_t offsets[kMostPipelinedWords];
  if (args.words < Lead || args.words > kMostPipelinedWords || !find_word_offsets(args, offsets))
    return 0;
  // A tile passes one row's end at most. With few pixels, the overlap of the last tile would cost
  // more than the pipeline saves.
  const Region& region = args.regions[0];
  if (region.columns < 8 || region.rows * region.columns < 24) return 0;
  const bool is_pointwise = region.rows == 1 && region.segments.size() == 1 && args.words % 2 == 0;
  return is_pointwise ? pipelined_blocks<true, Ops, Lead>(args, writer, offsets)
                      : pipelined_blocks<false, Ops, Lead>(args, writer, offsets);
}

/// Returns how many channels it has computed: all, the whole blocks, or none if the layer does not
/// suit this kernel. It needs `Lead` words.
template <int Lead>
int64_t pipelined_gemm(const GemmArgs& args, const Writer& writer) {
  using enum Shortcut;
  if (writer.shortcut() == Nothing) return pipelined_gemm_with<Nothing, Lead>(args, writer);
  if (writer.shortcut() == OneTable) return pipelined_gemm_with<OneTable, Lead>(args, writer);
  // An addition takes four times the instructions.
  return writer.shortcut() == OneAddition ? pipelined_gemm_with<OneAddition, 4 * Lead>(args, writer)
                                          : 0;
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
