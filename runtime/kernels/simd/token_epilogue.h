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

/// GeluPolynomial, in place, on `Count` vectors.
template <int Count, size_t Terms, class Place>
HWY_INLINE void gelu_of_vectors(const formula::GeluPolynomial<Terms>& gelu, const Place& place) {
  F32 distance[Count];
  F32 y[Count];
  set_in_turn(distance, [&](int i) HWY_ATTR {
    y[i] = hn::Set(kF32, gelu.coefficients[0]);
    return hn::Min(hn::Abs(hn::LoadU(kF32, place(i))), hn::Set(kF32, gelu.limit));
  });
  QATC_UNROLL
  for (size_t term = 1; term < Terms; ++term) {
    set_in_turn(y, [&](int i) HWY_ATTR { return hn::Mul(y[i], distance[i]); });
    set_in_turn(
        y, [&](int i) HWY_ATTR { return hn::Add(y[i], hn::Set(kF32, gelu.coefficients[term])); });
  }
  QATC_UNROLL
  for (int squaring = 0; squaring < 3; ++squaring)
    set_in_turn(y, [&](int i) HWY_ATTR { return hn::Mul(y[i], y[i]); });
  set_in_turn(y, [&](int i) HWY_ATTR {
    return hn::Sub(larger(hn::Zero(kF32), hn::LoadU(kF32, place(i))), hn::Mul(y[i], distance[i]));
  });
  QATC_UNROLL
  for (int i = 0; i < Count; ++i) hn::StoreU(y[i], kF32, place(i));
}

/// The same on one block of channels, two rows at a time.
template <size_t Terms>
HWY_INLINE void gelu_of_block(const formula::GeluPolynomial<Terms>& gelu, Rows<float> rows,
                              int64_t count) {
  for (int64_t row = 0; row < count; row += 2) {
    float* const two[] = {rows[row], rows[std::min(row + 1, count - 1)]};
    gelu_of_vectors<2 * kBlockVectors>(gelu, [&](int i) { return two[i % 2] + i / 2 * kLanes; });
  }
}

/// Whether anything but a residual follows the bias.
HWY_INLINE bool has_activation(const Destination& out) {
  return out.tokens->function || std::isfinite(out.epilogue->interval.low);
}

/// All that follows the bias, if that is one function which `activate_vector` has.
inline std::optional<Unary> lone_activation(const Destination& out) {
  using enum Unary::Kind;
  const auto [low, high] = out.epilogue->interval;
  const std::optional<Unary> function = out.tokens->function;
  if (out.tokens->residual || function.has_value() == std::isfinite(low)) return std::nullopt;
  if (!function) return Unary{Clamp, low, high};
  const bool is_gelu = function->kind == GeluPolynomial || function->kind == GeluTanhPolynomial;
  return is_gelu ? function : std::nullopt;
}

/// In place, and in the few registers that a tile leaves. The addresses of the constants are
/// opaque, so that GCC reads them as it needs them.
HWY_INLINE void activate_vector(const Unary& function, float* at) {
  const auto place = [=](int /*vector*/) { return at; };
  if (function.kind == Unary::Kind::GeluPolynomial) {
    gelu_of_vectors<1>(*opaque(&formula::kGelu), place);
  } else if (function.kind == Unary::Kind::GeluTanhPolynomial) {
    gelu_of_vectors<1>(*opaque(&formula::kGeluTanh), place);
  } else {
    const Unary& bounds = *opaque(&function);
    hn::StoreU(clamp(hn::LoadU(kF32, at), hn::Set(kF32, bounds.a), hn::Set(kF32, bounds.b)), kF32,
               at);
  }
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
