// Stacks rows of RGB pixels, for stacked_conv.cc.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// A step takes as many pixels as fit both into 16 bytes of a row and, stacked, into a vector.
template <int Height>
HWY_INLINE void stack_rows_of(const uint8_t* const* shared, int64_t width, uint8_t* out) {
  constexpr int64_t kStack = 3 * Height;
  constexpr int64_t kPixels = std::min<int64_t>(16 / 3, kBytes / kStack);
  static constexpr auto kPicks = [] {
    std::array<std::array<uint8_t, kBytes>, Height> picks{};
    for (int64_t i = 0; i < Height * kBytes; ++i) {
      const int64_t at = i % kBytes;
      const bool is_own = at % kStack / 3 == i / kBytes && at < kPixels * kStack;
      picks[i / kBytes][at] = is_own ? at / kStack * 3 + at % 3 : ByteShuffle::kElsewhere;
    }
    return picks;
  }();
  const uint8_t* rows[Height];  // No store of bytes can be thought to change this copy.
  std::copy_n(shared, Height, rows);
  const auto step = [&](int64_t x, const auto& load) HWY_ATTR {
    U8 stacks = hn::Zero(kU8);
    QATC_UNROLL
    for (int r = 0; r < Height; ++r) {
      const U8 picks = hn::LoadU(kU8, kPicks[r].data());
      stacks = hn::Or(stacks, hn::TableLookupBytesOr0(load(rows[r] + 3 * x), picks));
    }
    hn::StoreU(stacks, kU8, out + x * kStack);
  };
  int64_t x = 0;
  for (; 3 * (width - x) >= 16; x += kPixels)
    step(x, [](const uint8_t* from) HWY_ATTR { return hn::LoadDup128(kU8, from); });
  for (; x < width; x += kPixels) {
    step(x, [&](const uint8_t* from)
                HWY_ATTR { return hn::BroadcastBlock<0>(hn::LoadN(kU8, from, 3 * (width - x))); });
  }
}

inline void stack_rows(std::span<const uint8_t* const> rows, int64_t width, uint8_t* out) {
  if constexpr (kHasWideDotProduct) {
    rows.size() == 3 ? stack_rows_of<3>(rows.data(), width, out)
                     : stack_rows_of<7>(rows.data(), width, out);
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
