// The kernels that work on one token, or on one query's scores.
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

template <class Values>
HWY_INLINE void quantize_values(const Values& values, int64_t width, int32_t top, uint8_t* out) {
  const int64_t end = token_scale_offset(width);
  const TokenScale scale = TokenScale::covering(range_of(values, width), top);
  std::memset(out + end - 4, 0, 4);
  std::memcpy(out + end, &scale, sizeof scale);
  if (std::isnan(scale.scale)) return void(std::memset(out, 0, end));
  const F32 inverse = hn::Set(kF32, 1 / scale.scale);
  const auto formula = [&](int64_t at, int64_t left)
                           HWY_ATTR { return hn::Mul(values(at, left), inverse); };
  narrow_all(Narrower({scale.zero_point, 0, top}), formula, width, out);
}

inline void quantize_token(const float* in, const float* centre, int64_t width, int32_t top,
                           uint8_t* out) {
  centre ? quantize_values(TokenValues<true>{in, centre}, width, top, out)
         : quantize_values(TokenValues<false>{in}, width, top, out);
}

/// AttentionWeight::of, for two vectors of scores.
HWY_INLINE I16 weights_of(F32 first, F32 second, F32 most) {
  constexpr hn::ScalableTag<uint16_t> kU16;
  constexpr auto kPolynomial = AttentionWeight::kPolynomial;
  // Below 0, a difference of any size rounds to a number that saturates.
  const auto below = [&](F32 score) HWY_ATTR {
    return round_to_int(
        hn::Mul(hn::Sub(score, most), hn::Set(kF32, AttentionWeight::kStepsPerUnit)));
  };
  const auto steps = hn::BitCast(
      kU16,
      hn::SaturatedSub(hn::Zero(kI16), hn::OrderedDemote2To(kI16, below(first), below(second))));
  const auto fraction = hn::ShiftLeft<16 - AttentionWeight::kFractionBits>(steps);
  auto power = hn::Set(kU16, kPolynomial[3]);
  QATC_UNROLL
  for (int i = 2; i >= 0; --i)
    power = hn::Sub(hn::Set(kU16, kPolynomial[i]), hn::MulHigh(power, fraction));
  const auto twice = hn::Shr(power, hn::ShiftRight<AttentionWeight::kFractionBits>(steps));
  return hn::BitCast(kI16, hn::AverageRound(twice, hn::Zero(kU16)));
}

inline float attention_weights(float* scores, const float* bias, int64_t count, int16_t* weights) {
  constexpr float kNone = -std::numeric_limits<float>::infinity();
  const int64_t end = round_up(count, 2 * kLanes);
  for (int64_t at = 0; bias && at < count; at += kLanes) {
    const F32 sum = hn::Add(hn::LoadU(kF32, scores + at), load_some(kF32, bias + at, count - at));
    hn::StoreU(sum, kF32, scores + at);
  }
  std::fill(scores + count, scores + end, kNone);

  F32 high = hn::Set(kF32, kNone);
  auto is_nan = hn::MaskFalse(kF32);
  for (int64_t at = 0; at < end; at += 2 * kLanes) {
    const F32 a = hn::LoadU(kF32, scores + at);
    const F32 b = hn::LoadU(kF32, scores + at + kLanes);
    high = hn::Max(high, hn::Max(a, b));
    is_nan = hn::Or(is_nan, hn::IsEitherNaN(a, b));
  }
  const F32 most = hn::MaxOfLanes(kF32, high);
  const bool is_number = hn::AllFalse(kF32, is_nan) && hn::GetLane(most) != -kNone;
  if (!is_number || hn::GetLane(most) == kNone) {
    std::fill_n(weights, count, 0);
    return is_number ? 0 : std::numeric_limits<float>::quiet_NaN();
  }

  constexpr int64_t kInSum = 1 << 16;  // So many weights fit int32.
  int64_t total = 0;
  for (int64_t first = 0; first < end; first += kInSum) {
    I32 sum = hn::Zero(kI32);
    for (int64_t at = first; at < std::min(first + kInSum, end); at += 2 * kLanes) {
      const I16 both =
          weights_of(hn::LoadU(kF32, scores + at), hn::LoadU(kF32, scores + at + kLanes), most);
      hn::StoreU(both, kI16, weights + at);
      sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kI32, both, hn::Set(kI16, 1)));
    }
    total += hn::ReduceSum(kI32, sum);
  }
  return static_cast<float>(total);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
