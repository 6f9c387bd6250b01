// From the sums of a linear layer on tokens to its results.
#pragma once

#include "runtime/kernels/simd/floats.h"
#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The rest of equation (16), for sums that have their zero point's term.
HWY_INLINE F32 token_result(I32 sums, const float* weight_scales, F32 scale, const float* bias) {
  const F32 x = hn::Mul(hn::ConvertTo(kF32, sums), hn::LoadU(kF32, weight_scales));
  return hn::Add(hn::Mul(x, scale), hn::LoadU(kF32, bias));
}

/// Keeps the compiler from putting the steps on one vector back to back.
HWY_INLINE F32 in_turn(F32 x) { return hn::BitCast(kF32, finished(hn::BitCast(kI32, x))); }

/// GeluPolynomial, in place, on one block of channels. Each step waits for the one before it, so
/// the vectors of two rows take turns.
template <size_t Terms>
HWY_INLINE void gelu_of_block(const formula::GeluPolynomial<Terms>& gelu, Rows<float> rows,
                              int64_t count) {
  constexpr int kCount = 2 * kBlockVectors;
  const auto each = [](const auto& step) HWY_ATTR {
    QATC_UNROLL
    for (int i = 0; i < kCount; ++i) step(i);
  };
  for (int64_t row = 0; row < count; row += 2) {
    float* const two[] = {rows[row], rows[std::min(row + 1, count - 1)]};
    const auto place = [&](int i) { return two[i % 2] + i / 2 * kLanes; };
    F32 distance[kCount];
    F32 y[kCount];
    each([&](int i) HWY_ATTR {
      distance[i] = hn::Min(hn::Abs(hn::LoadU(kF32, place(i))), hn::Set(kF32, gelu.limit));
      y[i] = hn::Set(kF32, gelu.coefficients[0]);
    });
    QATC_UNROLL
    for (size_t term = 1; term < Terms; ++term) {
      each([&](int i) HWY_ATTR { y[i] = in_turn(hn::Mul(y[i], distance[i])); });
      each([&](int i)
               HWY_ATTR { y[i] = in_turn(hn::Add(y[i], hn::Set(kF32, gelu.coefficients[term]))); });
    }
    QATC_UNROLL
    for (int squaring = 0; squaring < 3; ++squaring)
      each([&](int i) HWY_ATTR { y[i] = in_turn(hn::Mul(y[i], y[i])); });
    each([&](int i) HWY_ATTR {
      y[i] = hn::Sub(larger(hn::Zero(kF32), hn::LoadU(kF32, place(i))), hn::Mul(y[i], distance[i]));
    });
    each([&](int i) HWY_ATTR { hn::StoreU(y[i], kF32, place(i)); });
  }
}

/// Whether anything but a residual follows the bias.
HWY_INLINE bool has_activation(const Destination& out) {
  return out.tokens->function || std::isfinite(out.epilogue->interval.low);
}

/// Applies the interval, the function and the residual to results that have just been stored: up to
/// a block of channels from `channel` on, of `count` tokens from `first` on.
HWY_FLATTEN HWY_NOINLINE inline void finish_tokens(const Destination& out, int64_t first,
                                                   int64_t count, int64_t channel, int64_t width) {
  const int64_t at = first * out.stride + channel;
  const Rows<float> rows{as<float>(out.data) + at, out.stride};
  const auto apply = [&](Unary function) {
    for (int64_t r = 0; r < count; ++r) floats::map(function, rows[r], width, rows[r]);
  };
  if (const auto [low, high] = out.epilogue->interval; std::isfinite(low))
    apply({Unary::Kind::Clamp, low, high});
  if (const std::optional<Unary> function = out.tokens->function) {
    if (width == kBlock && function->kind == Unary::Kind::GeluPolynomial) {
      gelu_of_block(formula::kGelu, rows, count);
    } else if (width == kBlock && function->kind == Unary::Kind::GeluTanhPolynomial) {
      gelu_of_block(formula::kGeluTanh, rows, count);
    } else {
      apply(*function);
    }
  }
  if (!out.tokens->residual) return;
  const Rows<const float> residual{out.tokens->residual + at, out.stride};
  for (int64_t r = 0; r < count; ++r) {
    for (int64_t c = 0; c < width; c += kLanes) {
      const F32 sum = hn::Add(load_some(kF32, rows[r] + c, width - c),
                              load_some(kF32, residual[r] + c, width - c));
      store_some(sum, kF32, rows[r] + c, width - c);
    }
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
