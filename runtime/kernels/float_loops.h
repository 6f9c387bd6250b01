// The float kernels, as plain loops. The compiler vectorizes them for each instruction set, and may
// not reorder a sum, so all sets give the same bits.
#pragma once

#include <functional>

#include "runtime/kernels/functions.h"
#include "runtime/kernels/rows.h"

namespace qatc::runtime::loops {

inline void dequantize_weights(const int8_t* __restrict in, int64_t count, float scale,
                               float* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(in[i]) * scale;
}

/// `in` may be `out`.
inline void map(Unary function, const float* in, int64_t count, float* out) {
  const auto [kind, first, second] = function;
  const float a = first;
  const float b = second;
  const auto each = [&](auto f) {
    for (int64_t i = 0; i < count; ++i) out[i] = f(in[i]);
  };
  // The rare ones come from the C library, in double so that its last bit does not show.
  const auto each_wide = [&](auto f) {
    each([&](float x) { return static_cast<float>(f(double{x})); });
  };
  using enum Unary::Kind;
  // clang-format off
  switch (kind) {
    case Abs:         return each([](float x) { return std::abs(x); });
    case Ceil:        return each([](float x) { return std::ceil(x); });
    case Clamp:       return each([=](float x) { return Interval{a, b}.clamp(x); });
    case Cos:         return each_wide([](double x) { return std::cos(x); });
    case Divide:      return each([=](float x) { return x / a; });
    case Elu:         return each([=](float x) { return x > 0 ? b * x : a * (formula::exp(x) - 1); });
    case Erf:         return each([](float x) { return std::copysign(1 - formula::erf_tail(x), x); });
    case Exp:         return each([](float x) { return formula::exp(x); });
    case Floor:       return each([](float x) { return std::floor(x); });
    case Gelu:        return each([](float x) { return formula::gelu(x); });
    case GeluTanh:    return each([](float x) {
                        return x * formula::sigmoid(x * (1.59576912F + 0.07135482F * x * x));
                      });
    case GeluPolynomial:     return each([](float x) { return formula::kGelu(x); });
    case GeluTanhPolynomial: return each([](float x) { return formula::kGeluTanh(x); });
    case HardSigmoid: return each([](float x) { return formula::hard_sigmoid(x); });
    case HardSwish:   return each([](float x) { return x * formula::hard_sigmoid(x); });
    case LeakyRelu:   return each([=](float x) { return x > 0 ? x : a * x; });
    case Line:        return each([=](float x) { return a * x + b; });
    case Log:         return each_wide([](double x) { return std::log(x); });
    case Log10:       return each_wide([](double x) { return std::log10(x); });
    case Log1p:       return each_wide([](double x) { return std::log1p(x); });
    case Log2:        return each_wide([](double x) { return std::log2(x); });
    case Mish:        return each([](float x) { return formula::mish(x); });
    case Power:       return each_wide([=](double x) { return std::pow(x, double{a}); });
    case Reciprocal:  return each([](float x) { return 1 / x; });
    case Round:       return each([](float x) { return std::nearbyint(x); });
    case Rsqrt:       return each([](float x) { return 1 / std::sqrt(x); });
    case Sigmoid:     return each([](float x) { return formula::sigmoid(x); });
    case Sign:        return each([](float x) { return (x > 0 ? 1.0F : 0) - (x < 0 ? 1.0F : 0); });
    case Silu:        return each([](float x) { return x * formula::sigmoid(x); });
    case SiluPolynomial:     return each([](float x) { return formula::silu(x); });
    case Sin:         return each_wide([](double x) { return std::sin(x); });
    case Softplus:    return each_wide([=](double x) {
                        return a * x > b ? x : std::log1p(std::exp(a * x)) / a;
                      });
    case Sqrt:        return each([](float x) { return std::sqrt(x); });
    case Square:      return each([](float x) { return x * x; });
    case Tanh:        return each([](float x) { return formula::tanh(x); });
    case Trunc:       return each([](float x) { return std::trunc(x); });
  }
  // clang-format on
}

inline void combine_unclamped(const Binary& function, const Strided<float>& x,
                              const Strided<float>& y, int64_t rows, int64_t count,
                              Rows<float> out) {
  const float alpha = function.alpha;
  const auto each = [&](auto f) {
    const auto with = [&](auto left_of, auto right_of) {
      for (int64_t r = 0; r < rows; ++r) {
        const auto left = left_of(x.row(r));
        const auto right = right_of(y.row(r));
        float* to = out[r];
        for (int64_t i = 0; i < count; ++i) to[i] = f(left[i], right[i]);
      }
    };
    struct Lone {
      float value;
      float operator[](int64_t /*index*/) const { return value; }
    };
    const auto dense = [](Strided<float> row) { return row.first; };
    const auto lone = [](Strided<float> row) { return Lone{row[0]}; };
    if (x.step == 1 && y.step == 1) return with(dense, dense);
    if (x.step == 1 && y.step == 0) return with(dense, lone);
    with(std::identity(), std::identity());
  };
  using enum Binary::Kind;
  // clang-format off
  switch (function.kind) {
    case Add:       return each([=](float a, float b) { return a + alpha * b; });
    case Div:       return each([](float a, float b) { return a / b; });
    case FloorDiv:  return each(formula::floor_divide);
    case Max:       return each([](float a, float b) { return formula::max(a, b); });
    case Min:       return each([](float a, float b) { return formula::min(a, b); });
    case Mul:       return each([](float a, float b) { return a * b; });
    case Pow:       return each([](double a, double b) { return static_cast<float>(std::pow(a, b)); });
    case Prelu:     return each([](float a, float b) { return a > 0 ? a : a * b; });
    case Remainder: return each(formula::remainder);
  }
  // clang-format on
}

/// `x` may be `out`. The rows are taken in order, so where those two have no step from one row to
/// the next, it folds the rows of `y`. A clamp costs more than most of the functions, and few have
/// one, so it is a pass of its own.
inline void combine(const Binary& function, const Strided<float>& x, const Strided<float>& y,
                    int64_t rows, int64_t count, Rows<float> out) {
  const Interval interval = function.interval;
  combine_unclamped(function, x, y, rows, count, out);
  if (std::isinf(interval.low) && std::isinf(interval.high)) return;
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < count; ++i) out[r][i] = interval.clamp(out[r][i]);
  }
}

inline void add_scaled(const float* __restrict in, float weight, int64_t count,
                       float* __restrict sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += weight * in[i];
}

/// Adds `rows` rows to `sums`, in order. Four at a time share one load and store of each sum.
inline void add_rows(Rows<const float> in, int64_t rows, int64_t count, double* __restrict sums) {
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4) {
    for (int64_t i = 0; i < count; ++i)
      sums[i] = sums[i] + in[r][i] + in[r + 1][i] + in[r + 2][i] + in[r + 3][i];
  }
  for (; r < rows; ++r) {
    for (int64_t i = 0; i < count; ++i) sums[i] += in[r][i];
  }
}

/// Folds `step(total, x, row)` over each of `Rows` rows in 16 strands, as many as the widest vector
/// has lanes, and then `join` over those. Several rows at once hide the latency of each step.
template <int Rows, class Combine, class Join>
std::array<float, Rows> fold_rows(const float* in, int64_t count, float start, const Combine& step,
                                  const Join& join) {
  constexpr int kStrands = 16;
  const int64_t whole = count / kStrands * kStrands;
  float all[Rows][kStrands];
  for (auto& strands : all) {
    for (float& strand : strands) strand = start;
  }
  for (int64_t at = 0; at < whole; at += kStrands) {
    _Pragma("GCC unroll 8") for (int r = 0; r < Rows; ++r) {
      _Pragma("GCC unroll 1") for (int i = 0; i < kStrands; ++i) all[r][i] =
          step(all[r][i], in[r * count + at + i], r);
    }
  }
  std::array<float, Rows> totals;
  for (int r = 0; r < Rows; ++r) {
    auto& strands = all[r];
    float rest = start;
    for (int64_t i = whole; i < count; ++i) rest = step(rest, in[r * count + i], r);
    for (int i = 0; i < 8; ++i) strands[i] = join(strands[i], strands[i + 8]);
    for (int i = 0; i < 4; ++i) strands[i] = join(strands[i], strands[i + 4]);
    totals[r] = join(rest, join(join(strands[0], strands[2]), join(strands[1], strands[3])));
  }
  return totals;
}

template <int Rows>
std::array<float, Rows> sum_rows(const float* in, int64_t count) {
  const auto add = [](float sum, float x, int /*row*/) { return sum + x; };
  return fold_rows<Rows>(in, count, 0, add, std::plus<float>());
}

/// With `safe`, a row of nothing but minus infinity gives zeros, not NaN.
inline void softmax(const float* in, int64_t count, bool logarithm, bool safe, float* out) {
  constexpr float kNone = -std::numeric_limits<float>::infinity();
  const auto larger = [](float a, float b, int /*row*/ = 0) { return a > b ? a : b; };
  const auto [most] = fold_rows<1>(in, count, kNone, larger, larger);
  if (safe && most == kNone) return std::fill(out, out + count, 0.0F);
  for (int64_t i = 0; i < count; ++i) out[i] = formula::exp(in[i] - most);
  const auto [sum] = sum_rows<1>(out, count);
  if (logarithm) {
    const auto offset = static_cast<float>(std::log(double{sum}));
    for (int64_t i = 0; i < count; ++i) out[i] = (in[i] - most) - offset;
  } else {
    const float inverse = 1 / sum;
    for (int64_t i = 0; i < count; ++i) out[i] *= inverse;
  }
}

template <int Rows>
void normalize_rows(const float* in, int64_t count, const Norm& norm, float* out) {
  const auto [eps, is_rms, gamma, beta] = norm;
  auto means = is_rms ? std::array<float, Rows>{} : sum_rows<Rows>(in, count);
  for (float& mean : means) mean /= static_cast<float>(count);
  const auto add_square = [=](float sum, float x, int r) {
    return sum + (x - means[r]) * (x - means[r]);
  };
  auto gains = fold_rows<Rows>(in, count, 0, add_square, std::plus<float>());
  for (float& gain : gains) gain = 1 / std::sqrt(gain / static_cast<float>(count) + eps);
  for (int r = 0; r < Rows; ++r, in += count, out += count) {
    const float mean = means[r];
    const float gain = gains[r];
    if (gamma) {
      for (int64_t i = 0; i < count; ++i) out[i] = (in[i] - mean) * gain * gamma[i] + beta[i];
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = (in[i] - mean) * gain;
    }
  }
}

/// A layer norm of dense rows.
inline void normalize(const float* in, int64_t rows, int64_t count, const Norm& norm, float* out) {
  for (; rows >= kRowsInNorm;
       rows -= kRowsInNorm, in += kRowsInNorm * count, out += kRowsInNorm * count)
    normalize_rows<kRowsInNorm>(in, count, norm, out);
  for (; rows > 0; --rows, in += count, out += count) normalize_rows<1>(in, count, norm, out);
}

}  // namespace qatc::runtime::loops
