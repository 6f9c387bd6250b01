#pragma once

#include "runtime/kernels/simd/bundled_products.h"
#include "runtime/kernels/simd/matrix_steps.h"
#include "runtime/kernels/simd/pipelined.h"
#include "runtime/kernels/simd/pixel_walk.h"
#include "runtime/kernels/simd/shallow_gemm.h"
#include "runtime/kernels/simd/token_gemm.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Sweeps the pixels of a region past a panel of blocks, whose weights stay in the cache.
template <class Mac, int Vectors>
struct GemmPanel {
  static constexpr int kRows = std::min(most_rows(Vectors), Mac::kMostRows);
  static constexpr int kWritten = written_vectors(Vectors);
  static constexpr int64_t kWordBytes = Vectors * kBytes;
  /// Whether a whole tile is narrowed in its registers. Where a pixel has few words, storing the
  /// sums and loading them again would take as long as the multiplications.
  static constexpr bool kWritesAtOnce = kIsPairSafe<Mac>;

  const GemmArgs& args;
  const Region& region;
  const Writer& writer;
  int64_t first_channel, end_channel;
  Prefetcher& prefetcher;
  PixelWalk walk;

  template <int Rows>
  HWY_INLINE void run(int64_t /*first*/) {
    const std::byte* inputs[Rows];
    int64_t pixels[Rows];
    walk.take(Rows, inputs, pixels);
    if constexpr (Rows == kRows && kWritesAtOnce) {
      using enum Shortcut;
      if (writer.shortcut() == Nothing) return multiply_and_write<Nothing>(inputs, pixels);
      if (writer.shortcut() == OneAddition) return multiply_and_write<OneAddition>(inputs, pixels);
      if (writer.shortcut() == Float) return multiply_and_write<Float>(inputs, pixels);
      if constexpr (kMayPermuteBytes) {
        if (writer.shortcut() == OneTable) return multiply_and_write<OneTable>(inputs, pixels);
      }
    }
    for (int64_t channel = first_channel; channel < end_channel; channel += Vectors * kLanes) {
      I32 sums[Rows][kWritten];
      multiply_and_store(inputs, channel, sums);
      writer.write<kWritten, std::is_same_v<Mac, FloatWords>>(sums[0], pixels, Rows, channel);
    }
  }

  // These two are not inlined, so that the registers are their loop's alone.

  template <Shortcut Ops>
  HWY_NOINLINE void multiply_and_write(const std::byte* const (&inputs)[kRows],
                                       const int64_t (&pixels)[kRows]) {
    for (int64_t channel = first_channel; channel < end_channel; channel += Vectors * kLanes) {
      if constexpr (Ops == Shortcut::OneAddition) {
        QATC_UNROLL
        for (const int64_t pixel : pixels) writer.prefetch_residual(pixel, channel);
      }
      I32 sums[kRows][Vectors];
      multiply(inputs, channel, sums);
      const Writer own = writer;
      const Floats multipliers = own.multipliers<kWritten>(channel);
      QATC_UNROLL
      for (int first = 0; first < kRows; first += 4 / kWritten) {
        I32 four[4];
        int64_t places[4 / kWritten];
        QATC_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int row = std::min(first + i / kWritten, kRows - 1);
          four[i] = sums[row][i % kWritten % Vectors];
          places[i / kWritten] = pixels[row];
        }
        own.write_vector<kWritten, Order::Plain, Ops>(four, multipliers, places, channel);
      }
    }
  }

  template <int Rows>
  HWY_NOINLINE void multiply_and_store(const std::byte* const (&inputs)[Rows], int64_t channel,
                                       I32 (&result)[Rows][kWritten]) {
    I32 sums[Rows][Vectors];
    multiply(inputs, channel, sums);
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) result[r][v] = sums[r][v];
    }
  }

  template <int Rows>
  HWY_INLINE void multiply(const std::byte* const (&starts)[Rows], int64_t channel,
                           I32 (&sums)[Rows][Vectors]) {
    const std::byte* inputs[Rows];
    const int32_t* bias = args.out.bias + region.bias + channel;
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      inputs[r] = starts[r];
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = load_words(bias + v * kLanes);
    }
    const std::byte* const block = args.weights + channel * args.words * 4;
    Prefetcher ahead = prefetcher;
    const Segment* segment = region.segments.data();
    const Segment* const last = &region.segments.back();
    do {
      const std::byte* weights = block + segment->first_word * kWordBytes;
      if constexpr (std::is_same_v<Mac, BundledBytes>) {
        QATC_UNROLL
        for (int r = 0; r < Rows; ++r) inputs[r] = starts[r] + segment->offset;
        accumulate_span</*MayHaveLongBundles=*/false>(
            sums, inputs, args.bundles[channel / kBlock] + segment->bundles, segment->words,
            weights, ahead);
      } else {
        int64_t offset = segment->offset;
        const int64_t end = offset + 4 * int64_t{segment->words};
        accumulate_as_matrices<Mac>(sums, inputs, offset, end, weights, ahead);
        do {
          accumulate<Mac>(sums, inputs, offset, weights);
          weights += kWordBytes;
          ahead.step<prefetches_per_word(Vectors)>();
          offset += 4;
        } while (offset != end);
      }
    } while (segment++ != last);
    prefetcher = ahead;
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      QATC_UNROLL
      for (I32& sum : sums[r]) sum = finished(sum);
    }
  }
};

template <class Mac, int Vectors>
HWY_NOINLINE void gemm_panel(const GemmArgs& args, const Writer& writer, int64_t channel,
                             int64_t end) {
  using Panel = GemmPanel<Mac, Vectors>;
  const int64_t blocks = ceil_div(end - channel, Vectors * kLanes);
  const int64_t bytes = blocks * args.words * Vectors * kBytes;
  int64_t steps = 0;
  for (const Region& region : args.regions)
    steps += ceil_div(region.rows * region.columns, Panel::kRows) * blocks * region.words;
  Prefetcher prefetcher(args.weights + channel * args.words * 4 + bytes, bytes,
                        steps * prefetches_per_word(Vectors));
  for (const Region& region : args.regions) {
    Panel panel{args, region, writer, channel, end, prefetcher, {args, region}};
    for_each_run<Panel::kRows>(region.rows * region.columns, panel);
  }
}

template <class Mac, int Vectors = kBlockVectors - 1>
HWY_INLINE void gemm_last_block(const GemmArgs& args, const Writer& writer, int64_t channel) {
  if constexpr (Vectors > 0) {
    if (args.out.channels - channel > (Vectors - 1) * kLanes)
      return gemm_panel<Mac, Vectors>(args, writer, channel, args.out.channels);
    gemm_last_block<Mac, Vectors - 1>(args, writer, channel);
  }
}

template <class Mac>
void gemm_with(const GemmArgs& args) {
  int64_t channel = 0;
  if constexpr (std::is_same_v<Mac, AnyBytes> && kHasWideDotProduct) {
    if (args.may_pipeline) channel = pipelined_gemm(args);
    if (channel == args.out.channels) return;
  }
  const Writer writer(args.out, Order::Plain);
  constexpr int64_t kPanelBytes = 16 << 10;
  const int64_t panel = std::max<int64_t>(kPanelBytes / (args.words * kBlock * 4), 1) * kBlock;
  const int64_t whole = round_up(args.out.channels, kLanes) / kBlock * kBlock;
  if constexpr (std::is_same_v<Mac, PairSafeBytes> && kIsAvx2OrOlder)
    channel = shallow_gemm(args, writer);
  using Unbundled = std::conditional_t<std::is_same_v<Mac, BundledBytes>, PairSafeBytes, Mac>;
  if constexpr (kIsPairSafe<Mac>) {
    if (args.out.tokens) {
      const int64_t full = args.out.channels / kBlock * kBlock;
      token_gemm<Mac>(args, full);
      // This kernel has no long bundles, so PackedMatrix leaves a block with padding unbundled.
      if (full < whole) gemm_panel<Unbundled, kBlockVectors>(args, writer, full, whole);
      channel = whole;
    }
  }
  for (; channel < whole; channel += panel)
    gemm_panel<Mac, kBlockVectors>(args, writer, channel, std::min(channel + panel, whole));
  gemm_last_block<Unbundled>(args, writer, whole);
}

inline void gemm(const GemmArgs& args) {
#ifdef QATC_WITHOUT_DOT_PRODUCT
  if (args.product == Product::Floats) return QATC_WITHOUT_DOT_PRODUCT::kernels().gemm(args);
#else
  if (args.product == Product::Floats) return gemm_with<FloatWords>(args);
#endif
  if (args.product == Product::Shorts) return gemm_with<Shorts>(args);
  if constexpr (kIsAvx2OrOlder) {
    if (args.product == Product::BundledBytes) return gemm_with<BundledBytes>(args);
  }
  if (kHasDotProduct || args.product == Product::PairSafeBytes)
    return gemm_with<PairSafeBytes>(args);
  if constexpr (!kHasDotProduct) gemm_with<AnyBytes>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
