#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// A full register tile on operands that never leave the first-level cache, with nothing around it.
template <class Step>
HWY_NOINLINE void spin(int64_t rounds) {
  alignas(kCacheLine) std::byte operands[2 * kBytes] = {};
  const std::byte* pixels[kMaxRows];
  Row sums[kMaxRows];
  QATC_UNROLL
  for (int r = 0; r < kMaxRows; ++r) {
    pixels[r] = operands + 4 * r;
    sums[r] = {hn::Zero(kI32), hn::Zero(kI32)};
  }
  _Pragma("GCC unroll 4") for (int64_t round = 0; round < rounds; ++round) {
    asm volatile("" : "+m"(operands));
    accumulate<Step>(sums, pixels, 0, operands);
  }
  Row stored[kMaxRows];
  park(sums, stored);
}

inline int64_t peak(bool of_shorts, int64_t rounds) {
  of_shorts ? spin<Shorts>(rounds) : spin<PairSafeBytes>(rounds);
  return rounds * kMaxRows * kBlock * (of_shorts ? 2 : 4);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
