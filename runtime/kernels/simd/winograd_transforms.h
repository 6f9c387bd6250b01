// The input and output transforms of F(2,3), F(3,3) and F(4,3), along one axis.
#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// From 9 * 2^bits * acc mod 2^32 to acc. 9 is odd, so it has an inverse mod 2^32.
HWY_INLINE I32 divide_by_nine_and_shift(I32 y, int bits) {
  constexpr int32_t kInverseOf9 = 0x38E38E39;
  static_assert(static_cast<uint32_t>(kInverseOf9) * 9U == 1);
  return hn::ShiftRightSame(hn::Mul(y, hn::Set(kI32, kInverseOf9)), bits);
}

template <int M>
struct Transform;

template <>
struct Transform<2> {
  static HWY_INLINE void input(I16 (&d)[4]) {
    const I16 d1 = d[1];
    d[0] = hn::Sub(d[0], d[2]);
    d[3] = hn::Sub(d1, d[3]);
    d[1] = hn::Add(d1, d[2]);
    d[2] = hn::Sub(d[2], d1);
  }

  static HWY_INLINE void output(const I32 (&m)[4], I32 (&y)[2]) {
    y[0] = hn::Add(hn::Add(m[0], m[1]), m[2]);
    y[1] = hn::Sub(hn::Sub(m[1], m[2]), m[3]);
  }

  /// From 4 * acc to acc.
  static HWY_INLINE I32 unscale(I32 y, int /*i*/, int /*j*/) { return hn::ShiftRight<2>(y); }
};

template <>
struct Transform<3> {
  static HWY_INLINE void input(I16 (&d)[5]) {
    const I16 odd = hn::Sub(d[3], d[1]);
    const I16 front = hn::Sub(d[0], d[2]);
    const I16 middle = hn::Sub(d[1], d[2]);
    d[0] = hn::Add(hn::Add(front, front), odd);
    d[4] = hn::Sub(hn::Sub(d[4], d[2]), hn::Add(odd, odd));
    d[1] = hn::Sub(odd, hn::Add(d[1], d[2]));
    d[2] = hn::Add(hn::Add(odd, middle), hn::Add(middle, middle));
    d[3] = odd;
  }

  static HWY_INLINE void output(const I32 (&m)[5], I32 (&y)[3]) {
    const I32 sum12 = hn::Add(m[1], m[2]);
    y[0] = hn::Add(hn::Add(m[0], sum12), m[3]);
    y[1] = hn::Add(hn::Sub(m[1], m[2]), hn::Add(m[3], m[3]));
    y[2] = hn::Add(hn::Add(sum12, m[4]), hn::ShiftLeft<2>(m[3]));
  }

  /// From 36 * acc to acc.
  static HWY_INLINE I32 unscale(I32 y, int /*i*/, int /*j*/) {
    return divide_by_nine_and_shift(y, 2);
  }
};

template <>
struct Transform<4> {
  template <class V>
  static HWY_INLINE void input(V (&d)[6]) {
    const V even = hn::Sub(d[4], d[2]);
    const V odd = hn::Sub(d[3], d[1]);
    const V even4 = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
    const V odd4 = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
    const V odd2 = hn::Add(odd, odd);
    d[0] = hn::Add(hn::ShiftLeft<2>(hn::Sub(d[0], d[2])), even);
    d[5] = hn::Sub(hn::Sub(d[5], d[3]), hn::ShiftLeft<2>(odd));
    d[1] = hn::Add(even4, odd4);
    d[2] = hn::Sub(even4, odd4);
    d[3] = hn::Add(even, odd2);
    d[4] = hn::Sub(even, odd2);
  }

  static HWY_INLINE void output(const I32 (&m)[6], I32 (&y)[4]) {
    const I32 sum12 = hn::Add(m[1], m[2]);
    const I32 difference12 = hn::Sub(m[1], m[2]);
    const I32 sum34 = hn::Add(m[3], m[4]);
    const I32 difference34 = hn::Sub(m[3], m[4]);
    const I32 differences = hn::Add(difference12, difference34);
    y[0] = hn::Add(hn::Add(m[0], sum34), hn::ShiftLeft<2>(sum12));
    y[1] = hn::Add(differences, difference12);
    y[2] = hn::Add(sum12, sum34);
    y[3] = hn::Add(hn::Add(differences, difference34), m[5]);
  }

  /// From output (i, j) of a tile to acc. Along each axis, the outputs are 24, 12, 6 and 6 times
  /// it.
  static HWY_INLINE I32 unscale(I32 y, int i, int j) {
    constexpr int kTwos[4] = {3, 2, 1, 1};
    return divide_by_nine_and_shift(y, kTwos[i] + kTwos[j]);
  }
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
