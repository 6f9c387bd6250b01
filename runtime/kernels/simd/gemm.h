#pragma once

#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Sweeps the pixels past one panel of channels, whose weights stay in the first-level cache.
template <class Step>
struct GemmPanel {
  const GemmArgs& args;
  const Writer& writer;
  int64_t first_channel, end_channel;
  Prefetcher prefetcher;

  template <int Rows>
  HWY_INLINE void run(int64_t first) {
    const std::byte* pixels[Rows];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) pixels[r] = args.pixels[first + r];
    const std::byte* weights = args.weights + first_channel * args.words * 4;
    const int32_t* const end = args.offsets + args.words;

    for (int64_t channel = first_channel; channel < end_channel; channel += kBlock) {
      Row sums[Rows];
      QATC_UNROLL
      for (Row& sum : sums) sum = writer.bias(channel);
      const int32_t* offset = args.offsets;
      do {
        accumulate<Step>(sums, pixels, *offset, weights);
        weights += 2 * kBytes;
        prefetcher.step();
      } while (++offset != end);
      Row stored[Rows];
      park(sums, stored);
      write(stored, first, channel);
    }
  }

  template <int Rows>
  HWY_INLINE void write(const Row (&sums)[Rows], int64_t first, int64_t channel) const {
    if constexpr (std::is_same_v<Step, FloatWords>) {
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r) writer.write_floats(channel, first + r, sums[r]);
    } else {
      QATC_UNROLL
      for (int r = 0; r < Rows; r += 2) {
        const int next = r + 1 < Rows ? r + 1 : r;
        writer.write(channel, first + r, sums[r], first + next, sums[next]);
      }
    }
  }
};

template <class Step, int Rows>
HWY_NOINLINE void gemm_with(const GemmArgs& args) {
  constexpr int64_t kPanelBytes = 16 << 10;
  const int64_t block_bytes = args.words * 2 * kBytes;
  const int64_t blocks = std::max<int64_t>(kPanelBytes / block_bytes, 1);
  const int64_t steps = ceil_div(args.pixel_count, Rows) * blocks * args.words;
  const Writer writer(args.out);
  for (int64_t channel = 0; channel < args.out.channels; channel += blocks * kBlock) {
    const int64_t end = std::min(channel + blocks * kBlock, args.out.channels);
    const std::byte* next = args.weights + ceil_div(end, kBlock) * block_bytes;
    GemmPanel<Step> panel{args, writer, channel, end, {next, blocks * block_bytes, steps}};
    for_each_run<Rows>(args.pixel_count, panel);
  }
}

inline void gemm(const GemmArgs& args) {
  if (args.product == Product::Floats) return gemm_with<FloatWords, 4>(args);
  if (args.product == Product::Shorts) return gemm_with<Shorts, kMaxRows>(args);
  if (kHasDotProduct || args.product == Product::PairSafeBytes) {
    return gemm_with<PairSafeBytes, kMaxRows>(args);
  }
  if constexpr (!kHasDotProduct) gemm_with<AnyBytes, 2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
