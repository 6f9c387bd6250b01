// The functions of one and of two numbers that the runtime computes in float. They are made of
// operations that round the same way on every CPU, and have no branches, so that a loop over any of
// them vectorizes.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/base/arithmetic.h"
#include "runtime/ops/choices.h"

namespace qatc::runtime {

/// A function of `x`, with up to two parameters.
struct Unary {
  using Kind = ops::Unary;

  Kind kind;
  float a = 0;
  float b = 0;
};

/// A function of `x` and `y`, and a clamp on its result.
struct Binary {
  using Kind = ops::Binary;

  Kind kind;
  float alpha = 1;  ///< Add is x + alpha * y.
  Interval interval;
};

/// Elements that are `step` apart. With a step of 0, one element stands for all.
template <class T>
struct Strided {
  const T* first;
  int64_t step;
  int64_t row_step = 0;  ///< If there are several rows of them.

  T operator[](int64_t index) const { return first[index * step]; }
  Strided row(int64_t index) const { return {first + index * row_step, step}; }
};

struct Norm {
  float eps;
  bool is_rms;                ///< The mean stays in.
  const float *gamma, *beta;  ///< Both are null, or neither is.
};

/// The rows that a layer norm takes at a time.
constexpr int64_t kRowsInNorm = 4;

namespace formula {

/// To a relative 3e-7. Results below 3e-38 are 0, which spares the CPU its subnormal numbers.
inline float exp(float x) {
  constexpr float kLeast = -86.5F;
  constexpr float kRounder = 0x1.8p23F;      // Adding it leaves an integer in the low bits.
  const float bounded = std::min(x, 89.0F);  // What comes of x below kLeast is not used.
  const float shifted = bounded * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = (bounded - n * 0.693359375F) + n * 2.12194440e-4F;  // x - n ln 2, in two parts.
  const float r2 = r * r;
  const float twice = (2 + 2 * r) + r2 * ((1 + r * (1.0F / 3)) +
                                          r2 * ((1.0F / 12 + r * (1.0F / 60)) + r2 * (1.0F / 360)));
  const auto half_power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 126) << 23);
  return x < kLeast ? 0 : twice * half_power;
}

/// erfc(|x|), to 6e-7 (Abramowitz and Stegun, 7.1.26).
inline float erf_tail(float x) {
  const float t = 1 / (1 + 0.3275911F * std::abs(x));
  const float series =
      0.254829592F +
      t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)));
  return t * series * exp(-x * x);
}

inline float gelu(float x) {
  const float tail = 0.5F * erf_tail(x * 0.70710678F);
  return x * (x > 0 ? 1 - tail : tail);
}

/// Either GELU is max(x, 0) - |x| tail(|x|). The eighth root of that tail is smooth enough for a
/// short polynomial, which needs no exponential and no division. These two are minimax fits, to
/// 3e-6.
template <size_t Terms>
struct GeluPolynomial {
  std::array<float, Terms> coefficients;  ///< The highest power's is first.
  float limit;                            ///< Past this |x|, the second term is within that error.

  float operator()(float x) const {
    const float distance = std::abs(x) < limit ? std::abs(x) : limit;
    float root = coefficients[0];
    _Pragma("GCC unroll 8") for (size_t i = 1; i < Terms; ++i) root =
        root * distance + coefficients[i];
    const float square = root * root;
    const float fourth = square * square;
    return (x < 0 ? 0 : x) - fourth * fourth * distance;
  }
};

constexpr GeluPolynomial<6> kGelu = {{-0.000187412181F, 0.00191669608F, -0.00105836126F,
                                      -0.0317620784F, -0.0914828852F, 0.917004645F},
                                     5.75F};
constexpr GeluPolynomial<7> kGeluTanh = {
    {3.24045141e-05F, -0.00042914605F, 0.00232358952F, -0.00121439144F, -0.0317033306F,
     -0.0914866552F, 0.917004645F},
    5.5F};

inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

/// x / (1 + exp(-x)), to 4e-6. The exponential is the 64th power of a cubic, which is a minimax fit
/// for the error of the result. Where the fit is loose, the result is next to x or to 0 anyway.
inline float silu(float x) {
  const float bounded = x < 20 ? x : 20;
  float power =
      ((-6.34983564e-07F * bounded + 0.000122110025F) * bounded - 0.0156250075F) * bounded + 1;
  _Pragma("GCC unroll 6") for (int i = 0; i < 6; ++i) power *= power;
  return x / (1 + power);
}

inline float tanh(float x) {
  const float x2 = x * x;
  const float series = x * (1 + x2 * (-1.0F / 3 + x2 * (2.0F / 15 - x2 * (17.0F / 315))));
  return x2 < 0.04F ? series : 1 - 2 / (exp(2 * x) + 1);
}

inline float mish(float x) {
  const float e = exp(x > 20 ? 20 : x);
  const float n = e * (e + 2);
  return x * (n / (n + 2));
}

inline float hard_sigmoid(float x) { return Interval{0, 6}.clamp(x + 3) / 6; }

/// These two let NaN through, as PyTorch's do.
template <class T>
T max(T x, T y) {
  return x > y || x != x ? x : y;  // NOLINT(misc-redundant-expression)
}

template <class T>
T min(T x, T y) {
  return x < y || x != x ? x : y;  // NOLINT(misc-redundant-expression)
}

/// It has the sign of `b`.
inline float remainder(float a, float b) {
  const float rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Not floor(a / b), because that quotient may be rounded up to an integer.
inline float floor_divide(float a, float b) {
  const float rest = std::fmod(a, b);
  const float whole =
      std::nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1.0F : 0);
  return b == 0 ? a / b : whole;
}

}  // namespace formula
}  // namespace qatc::runtime
