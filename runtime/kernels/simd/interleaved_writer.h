// The epilogues of a depthwise convolution that have no code in its kernels: floats, and any list
// of post-ops.
#pragma once

#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Undoes `depthwise_slot`, which leaves each 16 channels in one 128-bit lane of all four vectors.
HWY_INLINE Floats in_channel_order(const Floats& x) {
  if constexpr (kLanes == 4) return x;
  const F32 even01 = hn::InterleaveEvenBlocks(kF32, x.part[0], x.part[1]);
  const F32 even23 = hn::InterleaveEvenBlocks(kF32, x.part[2], x.part[3]);
  const F32 odd01 = hn::InterleaveOddBlocks(kF32, x.part[0], x.part[1]);
  const F32 odd23 = hn::InterleaveOddBlocks(kF32, x.part[2], x.part[3]);
  if constexpr (kLanes == 8) return {{even01, even23, odd01, odd23}};
  return {{hn::ConcatLowerLower(kF32, even23, even01), hn::ConcatLowerLower(kF32, odd23, odd01),
           hn::ConcatUpperUpper(kF32, even23, even01), hn::ConcatUpperUpper(kF32, odd23, odd01)}};
}

/// Writes `count` blocks of sums from `channel` on, each of which has `Pixels` pixels side by side.
template <int Pixels>
HWY_NOINLINE void write_interleaved(const Writer& writer, const Destination& destination,
                                    const I32 (*sums)[4], const int64_t* pixels, int64_t count,
                                    int64_t channel) {
  constexpr int kVectors = 4 / Pixels;
  const Floats multipliers = writer.multipliers<kVectors, Order::Interleaved>(channel);
  if (writer.shortcut() != Shortcut::Float) {
    for (int64_t i = 0; i < count; ++i) {
      writer.write_vector<kVectors, Order::Interleaved, Shortcut::AnyPostOps>(
          sums[i], multipliers, pixels + i * Pixels, channel);
    }
    return;
  }
  const Destination out = destination;
  const Interval interval = out.epilogue->interval;
  for (int64_t i = 0; i < count; ++i) {
    Floats x;
    QATC_UNROLL
    for (int v = 0; v < 4; ++v)
      x.part[v] = clamp(hn::Mul(hn::ConvertTo(kF32, sums[i][v]), multipliers.part[v]), interval);
    x = in_channel_order(x);
    QATC_UNROLL
    for (int v = 0; v < 4; ++v) {
      const int64_t pixel = pixels[i * Pixels + v / kVectors];
      const int64_t c = channel + v % kVectors * kLanes;
      store_some(x.part[v], kF32, as<float>(out.data) + pixel * out.stride + c, out.channels - c);
    }
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
