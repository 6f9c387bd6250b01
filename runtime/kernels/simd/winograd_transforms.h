// The input and output transforms of F(2,3) and F(4,3), along one axis.
#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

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
  static HWY_INLINE I32 unscale(I32 y) { return hn::ShiftRight<2>(y); }
};

template <>
struct Transform<4> {
  static HWY_INLINE void input(I16 (&d)[6]) {
    const I16 even = hn::Sub(d[4], d[2]);
    const I16 odd = hn::Sub(d[3], d[1]);
    const I16 even4 = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
    const I16 odd4 = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
    const I16 odd2 = hn::Add(odd, odd);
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
    const I32 twice34 = hn::Add(difference34, difference34);
    y[0] = hn::Add(hn::Add(m[0], sum12), sum34);
    y[1] = hn::Add(difference12, twice34);
    y[2] = hn::Add(sum12, hn::ShiftLeft<2>(sum34));
    y[3] = hn::Add(difference12, hn::ShiftLeft<2>(hn::Add(twice34, m[5])));
  }

  /// From 576 * acc mod 2^32 to acc. 9 is odd, so it has an inverse mod 2^32.
  static HWY_INLINE I32 unscale(I32 y) {
    constexpr int32_t kInverseOf9 = 0x38E38E39;
    static_assert(static_cast<uint32_t>(kInverseOf9) * 9U == 1);
    return hn::ShiftRight<6>(hn::Mul(y, hn::Set(kI32, kInverseOf9)));
  }
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
