#pragma once

#include "runtime/kernels/simd/paired.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// A full register tile on operands that never leave the first-level cache, with nothing around it.
template <class Step, bool Paired = false>
HWY_NOINLINE int64_t spin(int64_t rounds, int64_t products_in_word) {
  constexpr int kVectors = Paired ? kWinogradVectors : kBlockVectors;
  constexpr int kRows = std::min(most_rows(kVectors), Step::kMostRows);
  constexpr int64_t kWords = Paired ? kPairedGroup : 1;
  alignas(kCacheLine) std::byte operands[std::max<int64_t>(kWords * kVectors, kRows) * kBytes] = {};
  const DensePixels pixels{operands};
  I32 sums[kRows][kVectors];
  QATC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    QATC_UNROLL
    for (I32& sum : sums[r]) sum = hn::Zero(kI32);
  }
  Prefetcher nowhere(operands, 0, 1);
  for (int64_t round = 0; round < rounds; round += kWords) {
    asm volatile("" : "+m"(operands));
    if constexpr (Paired) {
      accumulate_paired(sums, pixels, operands, nowhere);
    } else {
      accumulate<Step>(sums, pixels, 0, operands);
    }
  }
  I32 stored[kRows][kVectors];
  QATC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    QATC_UNROLL
    for (int v = 0; v < kVectors; ++v) stored[r][v] = sums[r][v];
  }
  asm volatile("" : "+m"(stored));
  return round_up(rounds, kWords) * kRows * kVectors * kLanes * products_in_word;
}

inline int64_t peak(Product product, int64_t rounds) {
  switch (product) {
    case Product::PairSafeBytes:
      return spin<PairSafeBytes>(rounds, 4);
    case Product::AnyBytes:
      return spin<AnyBytes>(rounds, 4);
    case Product::Shorts:
      return spin<Shorts>(rounds, 2);
    case Product::PairedShorts:
      return spin<Shorts, kCanPair>(rounds, 2);
    case Product::Floats:
      break;
  }
  return spin<FloatWords>(rounds, 1);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
