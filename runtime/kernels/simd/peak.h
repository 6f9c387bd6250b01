#pragma once

#include "runtime/kernels/simd/bundled_products.h"
#include "runtime/kernels/simd/paired_products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// A full register tile on operands that never leave the first-level cache, with nothing around it.
template <class Mac, bool Paired = false>
HWY_NOINLINE int64_t spin(int64_t rounds, int64_t products_in_word) {
  constexpr int kVectors = Paired ? kPairedVectors : kBlockVectors;
  constexpr int kRows =
      Paired ? most_paired_rows(kVectors) : std::min(most_rows(kVectors), Mac::kMostRows);
  alignas(kCacheLine) std::byte operands[8 * kVectors * kBytes] = {};
  const std::byte* pixels[kRows];
  I32 sums[kRows][kVectors];
  QATC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    pixels[r] = operands + 32 * r;
    QATC_UNROLL
    for (I32& sum : sums[r]) sum = hn::Zero(kI32);
  }
  for (int64_t round = 0; round < rounds; ++round) {
    asm volatile("" : "+m"(operands));
    if constexpr (Paired) {
      accumulate_paired<8>(sums, pixels, operands);
    } else if constexpr (std::is_same_v<Mac, BundledBytes>) {
      constexpr uint16_t kOffsets[] = {0, 4, 8};
      accumulate_bundle<3>(sums, pixels, kOffsets, operands);
    } else {
      accumulate<Mac>(sums, pixels, 0, operands);
    }
  }
  I32 stored[kRows][kVectors];
  QATC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    QATC_UNROLL
    for (int v = 0; v < kVectors; ++v) stored[r][v] = sums[r][v];
  }
  asm volatile("" : "+m"(stored));
  return rounds * kRows * kVectors * kLanes * products_in_word;
}

inline int64_t peak(Product product, int64_t rounds) {
  switch (product) {
    case Product::BundledBytes:
      if constexpr (kIsAvx2OrOlder) return spin<BundledBytes>(rounds, 12);
      [[fallthrough]];
    case Product::PairSafeBytes:
      return spin<PairSafeBytes>(rounds, 4);
    case Product::AnyBytes:
      return spin<AnyBytes>(rounds, 4);
    case Product::Shorts:
      return spin<Shorts>(rounds, 2);
    case Product::PairedShorts:
      return spin<Shorts, true>(rounds, 16);
    case Product::Floats:
      break;
  }
  return spin<FloatWords>(rounds, 1);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
