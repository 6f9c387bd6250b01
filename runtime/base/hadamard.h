// The Hadamard transform that spreads a token's outliers over its channels before it is rounded.
// The number in brackets is the equation of docs/arithmetic.md.
#pragma once

#include <cstdint>
#include <functional>

namespace qatc {

/// How many channels are mixed with each other. The matrix is symmetric, and its square is the
/// identity times this.
constexpr int64_t kHadamardOrder = 16;

/// The matrix is the Kronecker square of `1 - 2 I`, of order 4. All its rows have the same sum. So
/// what the channels have in common, as after a ReLU, stays spread; Sylvester's matrix would gather
/// that in one channel, which would be a new outlier.
constexpr float hadamard_entry(int64_t row, int64_t column) {
  return (row / 4 == column / 4) == (row % 4 == column % 4) ? 1 : -1;
}

/// Multiplies a column by the matrix, in 64 sums. `T` is float, or a vector of them.
template <class T, class Add, class Sub>
[[gnu::always_inline]] inline void hadamard_column(T (&x)[kHadamardOrder], Add add, Sub sub) {
  _Pragma("GCC unroll 2") for (int step = 1; step <= 4; step *= 4) {
    _Pragma("GCC unroll 4") for (int group = 0; group < 4; ++group) {
      T* const four = &x[group * (4 / step)];
      const T front_sum = add(four[0], four[step]), front_rise = sub(four[step], four[0]);
      const T back_sum = add(four[2 * step], four[3 * step]);
      const T back_rise = sub(four[3 * step], four[2 * step]);
      four[0] = add(back_sum, front_rise);
      four[step] = sub(back_sum, front_rise);
      four[2 * step] = add(front_sum, back_rise);
      four[3 * step] = sub(front_sum, back_rise);
    }
  }
}

/// (23) Cuts `in * gains` into `kHadamardOrder` runs, and mixes the channels that have the same
/// place in theirs. Those lie in one lane at any width of vector, so a kernel needs no shuffle.
inline void hadamard(const float* in, const float* gains, int64_t width, float* out) {
  const int64_t run = width / kHadamardOrder;
  _Pragma("GCC ivdep") for (int64_t at = 0; at < run; ++at) {
    float x[kHadamardOrder];
    _Pragma("GCC unroll 16") for (int i = 0; i < kHadamardOrder; ++i) {
      x[i] = in[i * run + at] * gains[i * run + at];
    }
    hadamard_column(x, std::plus<float>(), std::minus<float>());
    _Pragma("GCC unroll 16") for (int i = 0; i < kHadamardOrder; ++i) out[i * run + at] = x[i];
  }
}

}  // namespace qatc
