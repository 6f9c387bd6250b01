// Writes the sums of a depthwise convolution, whose channels are in `depthwise_slot` order.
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

/// One block of sums from `channel` on, which has `Pixels` pixels side by side.
template <int Pixels, Shortcut Ops>
HWY_INLINE void write_interleaved(const Writer& writer, const Destination& out,
                                  const I32 (&sums)[4], const Floats& multipliers,
                                  const int64_t* pixels, int64_t channel) {
  constexpr int kVectors = 4 / Pixels;
  if constexpr (Ops == Shortcut::Float) {
    Floats x;
    QATC_UNROLL
    for (int v = 0; v < 4; ++v) {
      x.part[v] =
          clamp(hn::Mul(hn::ConvertTo(kF32, sums[v]), multipliers.part[v]), out.epilogue->interval);
    }
    x = in_channel_order(x);
    QATC_UNROLL
    for (int v = 0; v < 4; ++v) {
      const int64_t c = channel + v % kVectors * kLanes;
      store_some(x.part[v], kF32, as<float>(out.data) + pixels[v / kVectors] * out.stride + c,
                 out.channels - c);
    }
  } else {
    writer.write_vector<kVectors, Order::Interleaved, Ops>(sums, multipliers, pixels, channel);
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
