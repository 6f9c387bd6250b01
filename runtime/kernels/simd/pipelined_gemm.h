// The matrix product where a pixel has few words, on CPUs with spare adders. Those do most of the
// narrowing, and the multiplications leave them idle. So a register tile is narrowed, a vector at a
// time, between the first words of the next tile. There are registers for both.
#pragma once

#include "runtime/kernels/simd/pixel_walk.h"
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

/// Sweeps the pixels of a region past one block of channels, which is `Halves` half vectors wide. A
/// pixel has at least `Lead` words, over which the narrowing is spread. `IsWhole` says that no lane
/// is past the last channel.
template <int Halves, Shortcut Ops, int Lead, bool IsWhole = false>
class PipelinedBlock {
 public:
  static HWY_NOINLINE void compute(const GemmArgs& args, const Writer& writer,
                                   const int32_t* offsets, int64_t channel) {
    PipelinedBlock block(args, writer, offsets, channel);
    block.sweep(args, args.regions[0]);
  }

 private:
  static constexpr int kVectors = (Halves + 1) / 2;
  static constexpr int kWritten = written_vectors(kVectors);
  /// The vectors of a tile. Zen 5 has eight multiplications under way at a time, so with eight sums
  /// it never makes up for a delay. Twelve pixels would take too many addresses.
  static constexpr int kTile = kWritten == 1 ? 8 : 12;
  static constexpr int kRows = kTile / kWritten;
  static constexpr int64_t kWordBytes = kVectors * kBytes;
  using Inputs = const std::byte* [kRows];
  using Sums = I32[kRows][kVectors];

  // It has copies of all it needs, which no store of bytes can be thought to change.
  HWY_INLINE PipelinedBlock(const GemmArgs& args, const Writer& writer, const int32_t* offsets,
                            int64_t channel)
      : writer_(writer),
        multipliers_(writer.multipliers<kWritten>(channel)),
        offsets_(offsets),
        words_(args.words),
        channel_(channel),
        weights_(args.weights + channel * words_ * 4),
        bias_(args.out.bias + channel),
        next_weights_(weights_ + words_ * kWordBytes, words_ * kBlock * 4,
                      args.regions[0].rows * args.regions[0].columns / kRows * (words_ / 4)) {}

  /// A tile is some pixels in a run, which may go on in the next row. The last tile may overlap the
  /// one before, but a single pixel that is left over, as on a 7x7 map, goes alone.
  HWY_INLINE void sweep(const GemmArgs& args, const Region& region) {
    const int64_t step = args.column_step;
    const int64_t columns = region.columns;
    const int64_t gap = args.row_step - columns * step;  // From the end of a row to the next.
    const bool leaves_one = region.rows * columns % kRows == 1;
    const int64_t last = region.first_pixel + region.rows * columns - kRows - leaves_one;
    Inputs inputs;
    QATC_UNROLL
    for (int r = 0; r < kRows; ++r) inputs[r] = args.input + region.input + r * step;
    Sums sums;
    start(sums);
    add_words_from(0, inputs, sums);
    int64_t left = columns;  // In the row, from the tile's first pixel on.
    for (int64_t pixel = region.first_pixel; pixel != last;) {
      const int64_t next = std::min(pixel + kRows, last);
      int64_t advance = (next - pixel) * step;
      if (left -= next - pixel; HWY_UNLIKELY(left <= 0)) {
        left += columns;
        advance += gap;
      }
      inputs[0] = opaque(inputs[0] + advance);
      if (HWY_LIKELY(left >= kRows)) {
        QATC_UNROLL
        for (int r = 1; r < kRows; ++r) inputs[r] = opaque(inputs[r - 1] + step);
      } else {
        QATC_UNROLL
        for (int r = 1; r < kRows; ++r) inputs[r] = inputs[r - 1] + (r == left ? step + gap : step);
      }
      if constexpr (Ops == Shortcut::OneAddition) {
        QATC_UNROLL
        for (int r = 0; r < kRows; ++r)
          writer_.prefetch_residual(std::min(next + kRows, last) + r, channel_);
      }
      add_lead_and_write(inputs, pixel, sums);
      add_words_from(Lead, inputs, sums);
      pixel = next;
    }
    Floats scaled;
    QATC_UNROLL
    for (int i = 0; i < kTile; ++i) narrow(sums, i, last, scaled);
    // No row is so short that this pixel starts one.
    if (leaves_one) compute_alone(inputs[kRows - 1] + step, last + kRows);
  }

  HWY_INLINE void compute_alone(const std::byte* input, int64_t pixel) const {
    I32 sums[1][kVectors];
    QATC_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[0][v] = load_words(bias_ + v * kLanes);
    for (int64_t word = 0; word < words_; ++word)
      accumulate<AnyBytes>(sums, {input}, offsets_[word], weights_ + word * kWordBytes);
    I32 four[4];
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) four[i] = finished(sums[0][i % kWritten % kVectors]);
    const int64_t pixels[] = {pixel, pixel, pixel, pixel};
    writer_.write_vector<kWritten, Order::Plain, Ops, IsWhole>(four, multipliers_, pixels,
                                                               channel_);
  }

  HWY_INLINE void start(Sums& sums) const {
    QATC_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = load_words(bias_ + i % kVectors * kLanes);
  }

  /// Writes `sums`, which are those from `pixel` on, and starts the next tile in their place.
  HWY_INLINE void add_lead_and_write(const Inputs& inputs, int64_t pixel, Sums& sums) {
    Sums done;
    QATC_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      done[i / kVectors][i % kVectors] = finished(sums[i / kVectors][i % kVectors]);
    start(sums);
    Floats scaled;
    const std::byte* weights = opaque(weights_);
    QATC_UNROLL
    for (int word = 0; word < Lead; ++word) {
      add_word(inputs, offsets_[word], weights + word * kWordBytes, sums);
      QATC_UNROLL
      for (int i = kTile * word / Lead; i < kTile * (word + 1) / Lead; ++i)
        narrow(done, i, pixel, scaled);
      if (word % 4 == 3) next_weights_.step();
    }
  }

  HWY_INLINE void add_words_from(int64_t first, const Inputs& inputs, Sums& sums) {
    const std::byte* weights = weights_ + first * kWordBytes;
    const int32_t* offset = offsets_ + first;
    for (int64_t turns = (words_ - first) / 4; turns > 0; --turns, next_weights_.step()) {
      QATC_UNROLL
      for (int i = 0; i < 4; ++i, weights += kWordBytes) add_word(inputs, *offset++, weights, sums);
    }
    for (; offset != offsets_ + words_; weights += kWordBytes)
      add_word(inputs, *offset++, weights, sums);
  }

  static HWY_INLINE void add_word(const Inputs& inputs, int64_t offset, const std::byte* weights,
                                  Sums& sums) {
    // Short of registers, GCC would load these again for each pixel.
    I32 w[kVectors];
    QATC_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = finished(load_words(weights + v * kBytes));
    QATC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const I32 word = broadcast_word(inputs[r] + offset);
      QATC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = 2 * v + 1 == Halves ? step_lower_half(sums[r][v], word, w[v])
                                         : AnyBytes::step(sums[r][v], word, w[v]);
      }
    }
  }

  /// Scales vector `index` of a tile, and writes `scaled` with every fourth.
  HWY_INLINE void narrow(const Sums& sums, int index, int64_t pixel, Floats& scaled) const {
    const int row = index / kWritten;
    const int v = index % kWritten;
    if (v < kVectors) {
      scaled.part[index % 4] = in_turn(writer_.scale<Ops, IsWhole>(
          finished(sums[row][v]), multipliers_.part[v], pixel + row, channel_ + v * kLanes));
    } else {
      scaled.part[index % 4] = scaled.part[0];
    }
    if (index % 4 < 3) return;
    const int64_t first = pixel + row + 1 - 4 / kWritten;
    const int64_t pixels[] = {first, first + 1, first + 2, first + 3};
    writer_.write_scaled<kWritten, Order::Plain, Ops, IsWhole>(scaled, pixels, channel_);
  }

  Writer writer_;
  Floats multipliers_;
  const int32_t* offsets_;
  int64_t words_, channel_;
  const std::byte* weights_;
  const int32_t* bias_;
  Prefetcher next_weights_;
};

using PipelinedKernel = void (*)(const GemmArgs&, const Writer&, const int32_t*, int64_t);

/// By a block's half vectors, less one, and then for a whole block. Of the odd numbers, 24 and 40
/// channels are common.
template <Shortcut Ops, int Lead>
constexpr PipelinedKernel kPipelinedKernels[9] = {
    PipelinedBlock<2, Ops, Lead>::compute,      PipelinedBlock<2, Ops, Lead>::compute,
    PipelinedBlock<3, Ops, Lead>::compute,      PipelinedBlock<4, Ops, Lead>::compute,
    PipelinedBlock<5, Ops, Lead>::compute,      PipelinedBlock<6, Ops, Lead>::compute,
    PipelinedBlock<8, Ops, Lead>::compute,      PipelinedBlock<8, Ops, Lead>::compute,
    PipelinedBlock<8, Ops, Lead, true>::compute};

/// Null if there are none for such a layer.
template <int Lead>
const PipelinedKernel* pipelined_kernels(Shortcut ops, int64_t words) {
  using enum Shortcut;
  if (words < Lead || words > kMostPipelinedWords) return nullptr;
  if (ops == Nothing) return kPipelinedKernels<Nothing, Lead>;
  if (ops == OneTable) return kPipelinedKernels<OneTable, Lead>;
  // An addition takes four times the instructions.
  return ops == OneAddition && words >= 4 * Lead ? kPipelinedKernels<OneAddition, 4 * Lead>
                                                 : nullptr;
}

/// Computes the layer if it suits this kernel, and says whether it did. It needs `Lead` words.
template <int Lead>
bool pipelined_gemm(const GemmArgs& args, const Writer& writer) {
  const PipelinedKernel* kernels = pipelined_kernels<Lead>(writer.shortcut(), args.words);
  int32_t offsets[kMostPipelinedWords];
  if (!kernels || !find_word_offsets(args, offsets)) return false;
  // A tile passes one row's end at most. With few pixels, the overlap of the last tile would cost
  // more than the pipeline saves.
  const Region& region = args.regions[0];
  if (region.columns < 8 || region.rows * region.columns < 24) return false;
  for (int64_t channel = 0; channel < args.out.channels; channel += kBlock) {
    const int64_t width = std::min(args.out.channels - channel, kBlock);
    kernels[width == kBlock ? 8 : (width - 1) / (kLanes / 2)](args, writer, offsets, channel);
  }
  return true;
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
