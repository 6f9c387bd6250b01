// Depthwise convolution. Interleaving the bytes of four taps gives each channel one word, so the
// same steps serve as in the matrix products.
#pragma once

#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Adds four taps to the sums of one block. `front` and `back` are taps 0, 1 and 2, 3 interleaved.
template <class Mac>
HWY_INLINE void add_words(I32 (&sums)[4], int part, U8 front, U8 back, const std::byte* weights) {
  const I16 a = hn::BitCast(kI16, front);
  const I16 b = hn::BitCast(kI16, back);
  sums[part] = step_from<Mac>(sums[part], hn::BitCast(kI32, hn::InterleaveLower(kI16, a, b)),
                              weights + part * kBytes);
  sums[part + 1] =
      step_from<Mac>(sums[part + 1], hn::BitCast(kI32, hn::InterleaveUpper(kI16, a, b)),
                     weights + (part + 1) * kBytes);
}

template <class Mac>
HWY_INLINE void add_quad(I32 (&sums)[4], const uint8_t* window, const int32_t* offsets,
                         const std::byte* weights) {
  U8 taps[4];
  QATC_UNROLL
  for (int t = 0; t < 4; ++t) taps[t] = hn::LoadU(kU8, window + offsets[t]);
  add_words<Mac>(sums, 0, hn::InterleaveLower(kU8, taps[0], taps[1]),
                 hn::InterleaveLower(kU8, taps[2], taps[3]), weights);
  add_words<Mac>(sums, 2, hn::InterleaveUpper(kU8, taps[0], taps[1]),
                 hn::InterleaveUpper(kU8, taps[2], taps[3]), weights);
}

/// A quad whose last three weights are zero, so that what stands beside its one tap is free.
template <class Mac>
HWY_INLINE void add_single(I32 (&sums)[4], const uint8_t* tap, const std::byte* weights) {
  const U8 bytes = hn::LoadU(kU8, tap);
  const U8 lower = hn::InterleaveLower(kU8, bytes, bytes);
  const U8 upper = hn::InterleaveUpper(kU8, bytes, bytes);
  add_words<Mac>(sums, 0, lower, lower, weights);
  add_words<Mac>(sums, 2, upper, upper, weights);
}

/// Puts the first `count` channels of a block back in their order.
HWY_NOINLINE inline void store_block(const Floats& x, const Interval& interval, int64_t count,
                                     float* to) {
  float slots[kBytes];
  float ordered[kBytes];
  QATC_UNROLL
  for (int i = 0; i < 4; ++i) hn::StoreU(clamp(x.part[i], interval), kF32, slots + i * kLanes);
  float* whole = count >= kBytes ? to : ordered;
  QATC_UNROLL
  for (int c = 0; c < kBytes; c += 4) std::memcpy(whole + c, slots + depthwise_slot(c, kLanes), 16);
  if (count < kBytes) std::copy_n(ordered, count, to);
}

/// `Taps` is their number if the compiler is to know it, or else 0.
template <class Mac, int Taps, class Result = uint8_t>
HWY_NOINLINE void depthwise_with(const DepthwiseArgs& arguments) {
  const DepthwiseArgs args =
      arguments;  // A copy, which no store of bytes can be thought to change.
  const Destination& out = args.out;
  const Narrower narrow(out.epilogue->stage);
  const bool has_post_ops = !out.epilogue->post_ops.empty();
  const int64_t taps = Taps ? Taps : args.taps;
  const int64_t quads = ceil_div(taps, 4);
  int32_t known_offsets[Taps + 1];
  std::copy_n(args.offsets, Taps, known_offsets);
  const int32_t* offsets = Taps ? known_offsets : args.offsets;

  for (int64_t y = 0; y < args.rows; ++y) {
    for (int64_t c = 0; c < out.channels; c += kBytes) {
      const uint8_t* window = args.input + y * args.row_step + c;
      const std::byte* weights = args.weights + c * quads * 4;
      Result* to = as<Result>(out.data) + y * args.columns * out.stride + c;
      for (int64_t x = 0; x < args.columns; ++x, window += args.column_step, to += out.stride) {
        I32 sums[4];
        QATC_UNROLL
        for (int i = 0; i < 4; ++i) sums[i] = load_words(out.bias + c + i * kLanes);
        _Pragma("GCC unroll 7") for (int64_t q = 0; q < quads; ++q) {
          if (4 * q + 1 == taps) {
            add_single<Mac>(sums, window + offsets[4 * q], weights + 4 * q * kBytes);
          } else {
            add_quad<Mac>(sums, window, offsets + 4 * q, weights + 4 * q * kBytes);
          }
        }
        Floats scaled;
        QATC_UNROLL
        for (int i = 0; i < 4; ++i) {
          scaled.part[i] = hn::Mul(hn::ConvertTo(kF32, sums[i]),
                                   hn::LoadU(kF32, out.multipliers + c + i * kLanes));
        }
        if constexpr (std::is_same_v<Result, float>) {
          store_block(scaled, out.epilogue->interval, out.channels - c, to);
        } else {
          U8 bytes = narrow.within_lanes(scaled);
          if (has_post_ops) {
            const int64_t at = (y * args.columns + x) * out.residual_stride + c;
            bytes =
                apply_post_ops<4>(*out.epilogue, bytes,
                                  {out.residual ? out.residual + at : nullptr}, out.channels - c);
          }
          store_some(bytes, kU8, to, out.channels - c);
        }
      }
    }
  }
}

inline void depthwise(const DepthwiseArgs& args) {
  const bool widens = !kHasDotProduct && args.product == Product::AnyBytes;
  if (args.out.epilogue->kind == Epilogue::Kind::Float) {
    if (widens) return depthwise_with<AnyBytes, 0, float>(args);
    return depthwise_with<PairSafeBytes, 0, float>(args);
  }
  if (widens) return depthwise_with<AnyBytes, 0>(args);
  if (args.taps == 25) return depthwise_with<PairSafeBytes, 25>(args);
  args.taps == 9 ? depthwise_with<PairSafeBytes, 9>(args) : depthwise_with<PairSafeBytes, 0>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
