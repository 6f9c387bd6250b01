// The kernels that compute each result from the same place of their inputs.
#pragma once

#include <bit>

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Narrows `formula(at, left)` over up to one vector of bytes from `first`. The formula gives the
/// vector of floats at index `at`, of which only `left` may be read.
template <class Narrow, class Formula>
HWY_INLINE U8 narrow_from(const Narrow& narrow, const Formula& formula, int64_t first,
                          int64_t left) {
  Floats x;
  QATC_UNROLL
  for (int i = 0; i < 4; ++i) x.part[i] = formula(first + i * kLanes, left - i * kLanes);
  return narrow(x);
}

template <class Narrow, class Formula>
HWY_INLINE void narrow_all(const Narrow& narrow, const Formula& formula, int64_t count,
                           uint8_t* out) {
  if (count < kBytes) return hn::StoreN(narrow_from(narrow, formula, 0, count), kU8, out, count);
  for (int64_t next = 0; next < count; next += kBytes) {
    const int64_t i = std::min(next, count - kBytes);  // The last vector overlaps.
    hn::StoreU(narrow_from(narrow, formula, i, kBytes), kU8, out + i);
  }
}

/// Equation (3) of a vector of bytes' worth of floats. NaN becomes the least byte.
class Quantizer {
 public:
  HWY_INLINE Quantizer(float inverse_scale, OutputStage stage)
      : narrow_(stage), inverse_scale_(hn::Set(kF32, inverse_scale)) {}

  /// Only `left` floats may be read.
  HWY_INLINE U8 operator()(const float* in, int64_t left) {
    // A model's input is seldom nearer than the third-level cache.
    QATC_UNROLL
    for (int64_t at = 0; at < 4 * kBytes; at += kCacheLine) prefetch(in, 1024 + at);
    return Narrower::in_order(within_lanes(
        [&](int i) HWY_ATTR { return load_some(kF32, in + i * kLanes, left - i * kLanes); }));
  }

  /// Of the four vectors `load(i)`, in the order of Narrower::within_lanes.
  template <class Load>
  HWY_INLINE U8 within_lanes(const Load& load) {
    Floats x;
    F32 zeros = hn::Zero(kF32);
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const F32 plain = load(i);
      zeros = hn::MulAdd(plain, hn::Zero(kF32), zeros);
      // x86 rounds NaN and all that overflows to the least int32. Arm saturates, and makes NaN 0.
      const F32 steps = hn::Mul(plain, inverse_scale_);
      x.part[i] = HWY_ARCH_X86 ? smaller(hn::Set(kF32, 256.0F), steps)
                               : larger(steps, hn::Set(kF32, -256.0F));
    }
    flaws_ = hn::Or(flaws_, zeros);
    return narrow_.small_within_lanes(x);
  }

  HWY_INLINE bool were_finite() const { return hn::AllFalse(kF32, hn::IsNaN(flaws_)); }

 private:
  Narrower narrow_;
  F32 inverse_scale_;
  F32 flaws_ = hn::Zero(kF32);  // The bits of every x * 0, which is NaN unless x is finite.
};

inline bool quantize(const float* in, int64_t count, float inverse_scale, OutputStage stage,
                     uint8_t* out) {
  Quantizer bytes_of(inverse_scale, stage);
  int64_t i = 0;
  for (; i + kBytes <= count; i += kBytes) hn::StoreU(bytes_of(in + i, kBytes), kU8, out + i);
  if (i < count) hn::StoreN(bytes_of(in + i, count - i), kU8, out + i, count - i);
  return bytes_of.were_finite();
}

HWY_FLATTEN inline bool quantize_rgb(const float* in, int64_t plane, int64_t count,
                                     float inverse_scale, OutputStage stage, uint8_t* out) {
  Quantizer bytes_of(inverse_scale, stage);
  const auto interleave = [&](int64_t i, int64_t left, uint8_t* to) HWY_ATTR {
    hn::StoreInterleaved3(bytes_of(in + i, left), bytes_of(in + plane + i, left),
                          bytes_of(in + 2 * plane + i, left), kU8, to);
  };
  int64_t i = 0;
  for (; i + kBytes <= count; i += kBytes) interleave(i, kBytes, out + 3 * i);
  if (i < count) {
    uint8_t tail[3 * kBytes];
    interleave(i, count - i, tail);
    std::copy_n(tail, 3 * (count - i), out + 3 * i);
  }
  return bytes_of.were_finite();
}

/// centred(in) * multiplier
struct ScaleFormula {
  HWY_INLINE ScaleFormula(const uint8_t* bytes, int32_t zero, float factor)
      : in(bytes), zero_point(hn::Set(kI32, zero)), multiplier(hn::Set(kF32, factor)) {}

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    return hn::Mul(load_centred(in + at, left, zero_point), multiplier);
  }

  const uint8_t* in;
  I32 zero_point;
  F32 multiplier;
};

inline void dequantize(const uint8_t* in, int64_t count, float scale, int32_t zero_point,
                       float* out) {
  const ScaleFormula formula(in, zero_point, scale);
  for (int64_t i = 0; i < count; i += kLanes) {
    store_some(formula(i, count - i), kF32, out + i, count - i);
  }
}

inline void rescale(const uint8_t* in, int64_t rows, int64_t columns, const Rescale& rescale,
                    uint8_t* out, int64_t out_stride) {
  const Narrower narrow(rescale.stage);
  ScaleFormula formula(in, rescale.zero_point, rescale.multiplier);
  if (columns >= kBytes) {
    for (int64_t r = 0; r < rows; ++r, formula.in += columns) {
      narrow_all(narrow, formula, columns, out + r * out_stride);
    }
    return;
  }
  // Rows that would not fill a vector are narrowed together, and then dealt out.
  constexpr int64_t kTogether = 64;
  uint8_t dense[kTogether * kBytes];
  for (int64_t first = 0; first < rows; first += kTogether, formula.in += kTogether * columns) {
    const int64_t count = std::min(kTogether, rows - first);
    narrow_all(narrow, formula, count * columns, dense);
    for (int64_t r = 0; r < count; ++r)
      copy_bytes(out + (first + r) * out_stride, dense + r * columns, columns);
  }
}

/// Applies a function of a vector of bytes to dense rows, and writes them `out_stride` apart.
template <class Function>
HWY_INLINE void map_rows(const Function& function, const uint8_t* in, int64_t rows, int64_t columns,
                         uint8_t* out, int64_t out_stride) {
  // The rows are often parts of a wide image's pixels, which the CPU does not fetch ahead.
  constexpr int64_t kRowsAhead = 16;
  // Two rows of half a vector share one, and need no masks.
  for (; columns == kBytes / 2 && rows >= 2; rows -= 2, in += kBytes, out += 2 * out_stride) {
    const U8 both = function(hn::LoadU(kU8, in));
    prefetch(out, kRowsAhead * out_stride);
    prefetch(out, (kRowsAhead + 1) * out_stride);
    hn::StoreU(hn::LowerHalf(kHalfU8, both), kHalfU8, out);
    hn::StoreU(hn::UpperHalf(kHalfU8, both), kHalfU8, out + out_stride);
  }
  for (; rows > 0; --rows, in += columns, out += out_stride) {
    int64_t c = 0;
    for (; c + kBytes <= columns; c += kBytes) {
      prefetch(out + c, kRowsAhead * out_stride);
      hn::StoreU(function(hn::LoadU(kU8, in + c)), kU8, out + c);
    }
    if (c < columns) {
      prefetch(out + c, kRowsAhead * out_stride);
      hn::StoreN(function(hn::LoadN(kU8, in + c, columns - c)), kU8, out + c, columns - c);
    }
  }
}

/// FixedPointRescale on vectors.
class FixedPointRescaler {
 public:
  HWY_INLINE explicit FixedPointRescaler(const FixedPointRescale& rescale)
      : multiplier_(hn::Set(kI16, rescale.multiplier)),
        offset_(hn::Set(kI16, rescale.offset)),
        multiplier_fraction_(hn::Set(kU16, rescale.multiplier_fraction)),
        offset_fraction_(hn::Set(kU16, rescale.offset_fraction)),
        input_fraction_(hn::Set(kU8, rescale.input_fraction)) {}

  HWY_INLINE U8 operator()(U8 bytes) const {
    return hn::ReorderDemote2To(kU8, scaled(hn::InterleaveLower(kU8, input_fraction_, bytes)),
                                scaled(hn::InterleaveUpper(kU8, input_fraction_, bytes)));
  }

 private:
  static constexpr hn::ScalableTag<uint16_t> kU16{};
  using U16 = hn::Vec<decltype(kU16)>;

  static HWY_INLINE I16 upper_bytes(U16 x) { return hn::BitCast(kI16, hn::ShiftRight<8>(x)); }

  HWY_INLINE I16 scaled(U8 with_fractions) const {
    const U16 x = hn::BitCast(kU16, with_fractions);
    const I16 carry = upper_bytes(hn::Add(hn::MulHigh(x, multiplier_fraction_), offset_fraction_));
    return hn::Add(hn::MulAdd(upper_bytes(x), multiplier_, offset_), carry);
  }

  I16 multiplier_, offset_;
  U16 multiplier_fraction_, offset_fraction_;
  U8 input_fraction_;
};

inline void rescale_fixed_point(const uint8_t* in, int64_t rows, int64_t columns,
                                const FixedPointRescale& rescale, uint8_t* out,
                                int64_t out_stride) {
  const FixedPointRescaler rescaler(rescale);
  map_rows(rescaler, in, rows, columns, out, out_stride);
}

struct AddFormula {
  ScaleFormula a, b;

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    return hn::Add(a(at, left), b(at, left));
  }
};

inline void add(const uint8_t* a, const uint8_t* b, int64_t count, const Addition& sum,
                uint8_t* out) {
  const AddFormula formula{{a, sum.zero_point_a, sum.multiplier_a},
                           {b, sum.zero_point_b, sum.multiplier_b}};
  narrow_all(Narrower(sum.stage), formula, count, out);
}

/// Centres a vector of bytes, in the order that Narrower::within_lanes undoes. A byte under the
/// upper bits of 2^23 is the float 2^23 + q, so none needs converting.
class Centrer {
 public:
  HWY_INLINE explicit Centrer(int32_t zero_point)
      : origin_(hn::Set(kF32, 0x1p23F + static_cast<float>(zero_point))) {}

  HWY_INLINE Floats operator()(U8 bytes) const {
    const I16 upper_bits = hn::Set(kI16, std::bit_cast<int32_t>(0x1p23F) >> 16);
    const I16 halves[2] = {hn::BitCast(kI16, hn::InterleaveLower(kU8, bytes, hn::Zero(kU8))),
                           hn::BitCast(kI16, hn::InterleaveUpper(kU8, bytes, hn::Zero(kU8)))};
    Floats x;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const I16 bits = i % 2 == 0 ? hn::InterleaveLower(kI16, halves[i / 2], upper_bits)
                                  : hn::InterleaveUpper(kI16, halves[i / 2], upper_bits);
      x.part[i] = hn::Sub(hn::BitCast(kF32, bits), origin_);
    }
    return x;
  }

 private:
  F32 origin_;
};

/// Multiplication on vectors, of which one of `b` serves many of `a`.
class Multiplier {
 public:
  HWY_INLINE explicit Multiplier(const Multiplication& product)
      : centre_a_(product.zero_point_a),
        centre_b_(product.zero_point_b),
        narrow_(product.stage),
        // The cap keeps the products inside int32. All those that it changes are clamped anyway.
        multiplier_(hn::Set(kF32, std::min(product.multiplier, 0x1p14F))) {}

  /// Up to one vector of columns, of the rows that start below `end`.
  HWY_INLINE void sweep(const uint8_t* a, const uint8_t* b, int64_t count, int64_t stride,
                        int64_t end, uint8_t* out) const {
    Floats gains = centre_b_(load_some(kU8, b, count));
    QATC_UNROLL
    for (F32& gain : gains.part) gain = hn::Mul(gain, multiplier_);
    for (int64_t at = 0; at < end; at += stride) {
      Floats x = centre_a_(load_some(kU8, a + at, count));
      QATC_UNROLL
      for (int i = 0; i < 4; ++i) x.part[i] = hn::Mul(x.part[i], gains.part[i]);
      store_some(narrow_.small_within_lanes(x), kU8, out + at, count);
    }
  }

 private:
  Centrer centre_a_, centre_b_;
  Narrower narrow_;
  F32 multiplier_;
};

inline void multiply(const uint8_t* a, const uint8_t* b, int64_t rows, int64_t columns,
                     const Multiplication& product, uint8_t* out) {
  const Multiplier multiplier(product);
  const int64_t total = rows * columns;
  if (columns < kBytes) return multiplier.sweep(a, b, columns, columns, total, out);
  // A run of rows stays in the first-level cache while it is swept.
  const int64_t run = std::max<int64_t>((8 << 10) / columns, 12) * columns;
  for (int64_t first = 0; first < total; first += run) {
    for (int64_t next = 0; next < columns; next += kBytes) {
      const int64_t c = std::min(next, columns - kBytes);  // The last vector overlaps.
      multiplier.sweep(a + first + c, b + c, kBytes, columns, std::min(run, total - first),
                       out + first + c);
    }
  }
}

struct AffineFormula {
  const uint8_t* in;
  const float* multipliers;
  const float* offsets;
  I32 zero_point;

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    const F32 x = load_centred(in + at, left, zero_point);
    return hn::Add(hn::Mul(x, load_some(kF32, multipliers + at, left)),
                   load_some(kF32, offsets + at, left));
  }
};

inline void affine(const uint8_t* in, int64_t rows, int64_t channels, int32_t zero_point,
                   const float* multipliers, const float* offsets, OutputStage stage,
                   uint8_t* out) {
  const Narrower narrow(stage);
  AffineFormula formula{in, multipliers, offsets, hn::Set(kI32, zero_point)};
  for (int64_t r = 0; r < rows; ++r, formula.in += channels) {
    narrow_all(narrow, formula, channels, out + r * channels);
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
