#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Takes accumulators through an Epilogue to their Destination, two pixels at a time: their two
/// blocks fill one vector of bytes.
class Writer {
 public:
  HWY_INLINE explicit Writer(const Destination& out)
      : out_(out),
        epilogue_(*out.epilogue),
        narrow_(epilogue_.kind == Epilogue::Kind::QuantizedAdd ? epilogue_.addition.stage
                                                               : epilogue_.stage),
        floor_(hn::Set(kF32, static_cast<float>(epilogue_.stage.low - epilogue_.stage.zero_point))),
        ceiling_(
            hn::Set(kF32, static_cast<float>(epilogue_.stage.high - epilogue_.stage.zero_point))),
        own_multiplier_(hn::Set(kF32, epilogue_.addition.multiplier_a)),
        residual_multiplier_(hn::Set(kF32, epilogue_.addition.multiplier_b)),
        residual_zero_point_(hn::Set(kI32, epilogue_.addition.zero_point_b)) {}

  HWY_INLINE Row bias(int64_t channel) const {
    return {load_words(out_.bias + channel), load_words(out_.bias + channel + kLanes)};
  }

  /// Writes the block at `channel` of two pixels, which may be the same.
  HWY_INLINE void write(int64_t channel, int64_t pixel_a, Row a, int64_t pixel_b, Row b) const {
    const F32 low = hn::LoadU(kF32, out_.multipliers + channel);
    const F32 high = hn::LoadU(kF32, out_.multipliers + channel + kLanes);
    Floats x = {{scale(a.low, low), scale(a.high, high), scale(b.low, low), scale(b.high, high)}};
    const int64_t at_a = pixel_a * out_.stride + channel;
    const int64_t at_b = pixel_b * out_.stride + channel;
    const int64_t count = out_.channels - channel;
    if (HWY_UNLIKELY(count < kBlock || epilogue_.kind == Epilogue::Kind::Float)) {
      return write_rare(x.part[0], x.part[1], x.part[2], x.part[3], at_a, at_b, count);
    }
    write_bytes(x, at_a, at_b, kBlock);
  }

  /// Writes sums of float products.
  HWY_INLINE void write_floats(int64_t channel, int64_t pixel, Row row) const {
    store_floats(hn::BitCast(kF32, row.low), hn::BitCast(kF32, row.high),
                 pixel * out_.stride + channel, out_.channels - channel);
  }

 private:
  static HWY_INLINE F32 scale(I32 sum, F32 multiplier) {
    return hn::Mul(hn::ConvertTo(kF32, sum), multiplier);
  }

  /// Equation (8), with the convolution's own result rounded as if it had been stored.
  HWY_INLINE F32 add_residual(F32 x, int64_t at, int64_t count) const {
    const F32 own = hn::Round(hn::Min(hn::Max(x, floor_), ceiling_));
    const F32 other = load_centred(out_.residual + at, count, residual_zero_point_);
    return hn::Add(hn::Mul(own, own_multiplier_), hn::Mul(other, residual_multiplier_));
  }

  HWY_INLINE void write_bytes(Floats x, int64_t at_a, int64_t at_b, int64_t count) const {
    if (epilogue_.kind == Epilogue::Kind::QuantizedAdd) {
      x = {{add_residual(x.part[0], at_a, count),
            add_residual(x.part[1], at_a + kLanes, count - kLanes),
            add_residual(x.part[2], at_b, count),
            add_residual(x.part[3], at_b + kLanes, count - kLanes)}};
    }
    const U8 bytes = narrow_(x);
    store_some(hn::LowerHalf(kHalfU8, bytes), kHalfU8, as<uint8_t>(out_.data) + at_a, count);
    store_some(hn::UpperHalf(kHalfU8, bytes), kHalfU8, as<uint8_t>(out_.data) + at_b, count);
  }

  HWY_INLINE void store_floats(F32 low, F32 high, int64_t at, int64_t count) const {
    store_some(clamp(low, epilogue_.interval), kF32, as<float>(out_.data) + at, count);
    store_some(clamp(high, epilogue_.interval), kF32, as<float>(out_.data) + at + kLanes,
               count - kLanes);
  }

  HWY_NOINLINE void write_rare(F32 a_low, F32 a_high, F32 b_low, F32 b_high, int64_t at_a,
                               int64_t at_b, int64_t count) const {
    if (epilogue_.kind != Epilogue::Kind::Float) {
      return write_bytes({{a_low, a_high, b_low, b_high}}, at_a, at_b, count);
    }
    store_floats(a_low, a_high, at_a, count);
    store_floats(b_low, b_high, at_b, count);
  }

  Destination out_;
  Epilogue epilogue_;
  Narrower narrow_;
  F32 floor_, ceiling_, own_multiplier_, residual_multiplier_;
  I32 residual_zero_point_;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
