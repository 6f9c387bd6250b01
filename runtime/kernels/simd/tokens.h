// Rounds each token by its own range.
#pragma once

#include "runtime/kernels/simd/elementwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// A token's values, and zeros past its end.
template <bool Centred>
struct TokenValues {
  const float *in, *centre;

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    const F32 x = load_some(kF32, in + at, left);
    return Centred ? hn::Sub(x, load_some(kF32, centre + at, left)) : x;
  }
};

template <class Values>
HWY_INLINE Interval range_of(const Values& values, int64_t width) {
  F32 low = hn::Zero(kF32);
  F32 high = low;
  auto is_nan = hn::MaskFalse(kF32);
  const auto add = [&](F32 a, F32 b) HWY_ATTR {
    low = hn::Min(low, hn::Min(a, b));
    high = hn::Max(high, hn::Max(a, b));
    is_nan = hn::Or(is_nan, hn::IsEitherNaN(a, b));
  };
  int64_t at = 0;
  for (; at + 2 * kLanes <= width; at += 2 * kLanes)
    add(values(at, kLanes), values(at + kLanes, kLanes));
  if (at < width) add(values(at, width - at), values(at + kLanes, width - at - kLanes));
  if (!hn::AllFalse(kF32, is_nan)) return {};
  return {hn::ReduceMin(kF32, low), hn::ReduceMax(kF32, high)};
}

template <bool Centred>
HWY_INLINE void write_token(TokenValues<Centred> values, int64_t width, TokenScale scale,
                            int32_t top, uint8_t* out) {
  const int64_t end = token_scale_offset(width);
  std::memset(out + end - 4, 0, 4);
  std::memcpy(out + end, &scale, sizeof scale);
  if (std::isnan(scale.scale)) return void(std::memset(out, 0, end));
  const F32 inverse = hn::Set(kF32, 1 / scale.scale);
  const Narrower narrow({scale.zero_point, 0, top});
  const auto formula = [&](int64_t at, int64_t left)
                           HWY_ATTR { return hn::Mul(values(at, left), inverse); };
  const auto narrow_small = [&](const Floats& x) HWY_ATTR {
    return Narrower::in_order(narrow.small_within_lanes(x));
  };
  narrow_all(narrow_small, formula, width, out);
}

/// Each scale is found a token ahead, so that nothing waits for its divisions.
template <bool Centred>
HWY_INLINE void quantize_rows(Rows<const float> in, int64_t count, const float* centre,
                              int64_t width, int32_t top, uint8_t* out) {
  TokenScale scale{};
  for (int64_t row = 0; row <= count; ++row) {
    const TokenScale next =
        row < count
            ? TokenScale::covering(range_of(TokenValues<Centred>{in[row], centre}, width), top)
            : scale;
    if (row > 0)
      write_token<Centred>({in[row - 1], centre}, width, scale, top,
                           out + (row - 1) * token_bytes(width));
    scale = next;
  }
}

HWY_FLATTEN inline void quantize_tokens(Rows<const float> in, int64_t count, const float* centre,
                                        int64_t width, int32_t top, uint8_t* out) {
  centre ? quantize_rows<true>(in, count, centre, width, top, out)
         : quantize_rows<false>(in, count, centre, width, top, out);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
