// Depthwise convolution. Interleaving the bytes of four taps gives each channel one word, so the
// same steps serve as in the matrix products.
#pragma once

#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Adds four taps to the sums of one block.
template <class Mac>
HWY_INLINE void add_quad(I32 (&sums)[4], const U8 (&taps)[4], const std::byte* weights) {
  I32 words[4];
  interleave_rows(taps, words);
  QATC_UNROLL
  for (int i = 0; i < 4; ++i) sums[i] = step_from<Mac>(sums[i], words[i], weights + i * kBytes);
}

/// A quad whose last three weights are zero, so that what stands beside its one tap is free.
template <class Mac>
HWY_INLINE void add_single(I32 (&sums)[4], U8 tap, const std::byte* weights) {
  add_quad<Mac>(sums, {tap, tap, tap, tap}, weights);
}

/// The windows of one block of channels. `Side` is that of a square kernel if the compiler is to
/// know it, or else 0.
template <class Mac, int Side>
class DepthwiseBlock {
 public:
  HWY_INLINE DepthwiseBlock(const DepthwiseArgs& args, int64_t channel)
      : offsets_(args.offsets),
        taps_(Side ? Side * Side : args.taps),
        across_(args.offsets[1]),
        down_(args.offsets[Side]),
        weights_(args.weights + channel * round_up(taps_, 4)),
        bias_(args.out.bias + channel) {}

  HWY_INLINE void multiply(const uint8_t* window, I32 (&sums)[4]) const {
    // Left alone, GCC computes every address ahead of the loop, and reloads each from the stack.
    const std::byte* weights = opaque(weights_);
    const uint8_t* rows[Side + 1];
    QATC_UNROLL
    for (int y = 0; y < Side; ++y) rows[y] = opaque(y == 0 ? window : rows[y - 1] + down_);
    const auto tap = [&](int64_t t) HWY_ATTR {
      if constexpr (Side == 0) {
        return hn::LoadU(kU8, window + offsets_[t]);
      } else {
        return hn::LoadU(kU8, rows[t / Side] + t % Side * across_);
      }
    };
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = load_words(bias_ + i * kLanes);
    const int64_t taps = Side ? Side * Side : taps_;
    const auto add_from = [&](int64_t t) HWY_ATTR __attribute__((always_inline)) {
      if (t + 1 == taps) {
        add_single<Mac>(sums, tap(t), weights);
      } else {
        add_quad<Mac>(sums, {tap(t), tap(t + 1), tap(t + 2), tap(t + 3)}, weights);
      }
      weights += 4 * kBytes;
    };
    if constexpr (std::is_same_v<Mac, PairSafeBytes>) {
      _Pragma("GCC unroll 7") for (int64_t t = 0; t < taps; t += 4) add_from(t);
    } else {
      // Widening makes a quad so long that unrolling would only add code.
      for (int64_t t = 0; t < taps; t += 4) add_from(t);
    }
  }

 private:
  const int32_t* offsets_;
  int64_t taps_, across_, down_;
  const std::byte* weights_;
  const int32_t* bias_;
};

template <Shortcut Ops>
HWY_INLINE void write_block(const Writer& writer, const I32 (&sums)[4], int64_t pixel,
                            int64_t channel) {
  writer.write_vector<4, Order::Interleaved, Ops>(
      sums, writer.multipliers<4, Order::Interleaved>(channel), &pixel, channel);
}

template <class Mac, int Side, Shortcut Ops>
HWY_NOINLINE void depthwise_with(const DepthwiseArgs& arguments, const Writer& shared) {
  // Copies, which no store of bytes can be thought to change.
  const DepthwiseArgs args = arguments;
  const Writer writer = shared;
  for (int64_t y = 0; y < args.rows; ++y) {
    for (int64_t c = 0; c < args.out.channels; c += kBytes) {
      const DepthwiseBlock<Mac, Side> block(args, c);
      const uint8_t* window = args.input + y * args.row_step + c;
      int64_t pixel = y * args.columns;
      const int64_t last = pixel + args.columns - 1;
      // A pixel is written after the next one's products are under way, and so waits for nothing.
      I32 sums[4];
      block.multiply(window, sums);
      for (; pixel <= last; ++pixel) {
        const I32 done[4] = {sums[0], sums[1], sums[2], sums[3]};
        if (HWY_LIKELY(pixel != last)) block.multiply(window += args.column_step, sums);
        write_block<Ops>(writer, done, pixel, c);
      }
    }
  }
}

template <Shortcut Ops>
void depthwise_by_size(const DepthwiseArgs& args, const Writer& writer) {
  if (!kHasDotProduct && args.product == Product::AnyBytes)
    return depthwise_with<AnyBytes, 0, Ops>(args, writer);
  // With a dot product, the sliding kernel is faster at these sizes.
  if constexpr (!kHasDotProduct) {
    if (args.side == 3) return depthwise_with<PairSafeBytes, 3, Ops>(args, writer);
    if (args.side == 5) return depthwise_with<PairSafeBytes, 5, Ops>(args, writer);
  }
  depthwise_with<PairSafeBytes, 0, Ops>(args, writer);
}

inline void depthwise(const DepthwiseArgs& args) {
  using enum Shortcut;
  const Writer writer(args.out, Order::Interleaved);
  if (writer.shortcut() == Float) return depthwise_by_size<Float>(args, writer);
  if (writer.shortcut() == Nothing) return depthwise_by_size<Nothing>(args, writer);
  depthwise_by_size<AnyPostOps>(args, writer);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
