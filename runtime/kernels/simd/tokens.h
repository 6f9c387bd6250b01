// Rounds each token by its own range.
#pragma once

#include "runtime/base/hadamard.h"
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

/// The least interval that holds 0 and the values so far.
class RangeFinder {
 public:
  HWY_INLINE RangeFinder() : low_(hn::Zero(kF32)), high_(low_), is_nan_(hn::MaskFalse(kF32)) {}

  HWY_INLINE void add(F32 a, F32 b) {
    low_ = hn::Min(low_, hn::Min(a, b));
    high_ = hn::Max(high_, hn::Max(a, b));
    is_nan_ = hn::Or(is_nan_, hn::IsEitherNaN(a, b));
  }

  /// It is endless after a NaN.
  HWY_INLINE Interval range() const {
    if (!hn::AllFalse(kF32, is_nan_)) return {};
    return {hn::ReduceMin(kF32, low_), hn::ReduceMax(kF32, high_)};
  }

 private:
  F32 low_, high_;
  hn::Mask<decltype(kF32)> is_nan_;
};

template <class Values>
HWY_INLINE Interval range_of(const Values& values, int64_t width) {
  RangeFinder found;
  int64_t at = 0;
  for (; at + 2 * kLanes <= width; at += 2 * kLanes)
    found.add(values(at, kLanes), values(at + kLanes, kLanes));
  if (at < width) found.add(values(at, width - at), values(at + kLanes, width - at - kLanes));
  return found.range();
}

/// Writes the Hadamard transform of a token less its centre, and returns the range of that. It
/// prefetches the `next` token.
HWY_INLINE Interval rotate_token(const float* in, const float* next, const float* gains,
                                 const float* centre, int64_t width, float* out) {
  const int64_t run = width / kHadamardOrder;
  RangeFinder found;
  const auto rotate = [&](int64_t first, int64_t left) HWY_ATTR {
    F32 x[kHadamardOrder];
    int64_t at = first;
    QATC_UNROLL
    for (F32& each : x) {
      each = hn::Mul(load_some(kF32, in + at, left), load_some(kF32, gains + at, left));
      at = opaque(at + run);  // Or GCC keeps an address for each of the 64 places on the stack.
    }
    hadamard_column(
        x, [](F32 a, F32 b) HWY_ATTR { return hn::Add(a, b); },
        [](F32 a, F32 b) HWY_ATTR { return hn::Sub(a, b); });
    at = opaque(first);
    QATC_UNROLL
    for (int i = 0; i < kHadamardOrder; ++i) {
      x[i] = hn::Sub(x[i], load_some(kF32, centre + at, left));
      store_some(x[i], kF32, out + at, left);
      if (i % 2 == 1) found.add(x[i - 1], x[i]);
      at = opaque(at + run);
    }
  };
  if (run < kLanes) {
    rotate(0, run);
    return found.range();
  }
  for (int64_t done = 0; done < run; done += kLanes) {
    const int64_t first = std::min(done, run - kLanes);  // The last vector overlaps.
    // The hardware does not foresee sixteen short streams.
    QATC_UNROLL
    for (int64_t at = 0; at < kHadamardOrder * kBytes; at += kCacheLine)
      prefetch(next + first * kHadamardOrder, at);
    rotate(first, kLanes);
  }
  return found.range();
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

/// Writes the tokens whose values `values_of(row)` gives, once `range_of_row(row)` has been asked.
/// Each scale is found a token ahead, so that nothing waits for its divisions.
template <class RangeOfRow, class ValuesOf>
HWY_INLINE void write_tokens(const RangeOfRow& range_of_row, const ValuesOf& values_of,
                             int64_t count, int64_t width, int32_t top, uint8_t* out) {
  TokenScale scale{};
  for (int64_t row = 0; row <= count; ++row) {
    const TokenScale next = row < count ? TokenScale::covering(range_of_row(row), top) : scale;
    if (row > 0)
      write_token(values_of(row - 1), width, scale, top, out + (row - 1) * token_bytes(width));
    scale = next;
  }
}

template <bool Centred>
HWY_INLINE void quantize_rows(Rows<const float> in, int64_t count, const float* centre,
                              int64_t width, int32_t top, uint8_t* out) {
  const auto values = [=](int64_t row) { return TokenValues<Centred>{in[row], centre}; };
  write_tokens([=](int64_t row) HWY_ATTR { return range_of(values(row), width); }, values, count,
               width, top, out);
}

HWY_FLATTEN inline void quantize_tokens(Rows<const float> in, int64_t count, const float* centre,
                                        int64_t width, int32_t top, uint8_t* out) {
  centre ? quantize_rows<true>(in, count, centre, width, top, out)
         : quantize_rows<false>(in, count, centre, width, top, out);
}

HWY_FLATTEN inline void quantize_rotated_tokens(Rows<const float> in, int64_t count,
                                                const float* gains, const float* centre,
                                                int64_t width, int32_t top, float* scratch,
                                                uint8_t* out) {
  const Rows<float> rotated{scratch, width};
  const auto rotate = [=](int64_t row) HWY_ATTR {
    const float* following = in[std::min(row + 1, count - 1)];
    return rotate_token(in[row], following, gains, centre, width, rotated[row % 2]);
  };
  write_tokens(
      rotate, [=](int64_t row) { return TokenValues<false>{rotated[row % 2]}; }, count, width, top,
      out);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
