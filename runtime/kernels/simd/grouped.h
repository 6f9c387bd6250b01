// Convolution in groups of 4, 8 or 16 channels. A matrix product gives every lane the same word of
// the input, so a group that is narrower than its tile leaves lanes idle. Here the input is loaded
// as it lies, and each lane computes the four outputs that have its word's channels. Rotating the
// words within their groups brings it the group's other inputs.
#pragma once

#include "runtime/kernels/simd/depthwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The byte shuffle that gives each word the place of the one before it in its group.
HWY_INLINE U8 rotation_within(int64_t group_words) {
  const U8 within_group = hn::Set(kU8, static_cast<uint8_t>(4 * group_words - 1));
  const U8 byte = hn::And(hn::Iota(kU8, 0), hn::Set(kU8, 15));
  return hn::BitwiseIfThenElse(within_group, hn::Add(byte, hn::Set(kU8, 4)), byte);
}

/// Transposes the 4x4 words in each 128-bit lane, which gives the sums `depthwise_slot` order.
HWY_INLINE void transpose_words(I32 (&x)[4]) {
  QATC_UNROLL
  for (int turn = 0; turn < 2; ++turn) {
    const I32 from[4] = {x[0], x[1], x[2], x[3]};
    QATC_UNROLL
    for (int i = 0; i < 2; ++i) {
      x[2 * i] = hn::InterleaveLower(kI32, from[i], from[i + 2]);
      x[2 * i + 1] = hn::InterleaveUpper(kI32, from[i], from[i + 2]);
    }
  }
}

/// One block of channels of some pixels, without its bias.
template <class Mac, int Pixels>
HWY_INLINE void multiply_groups(const GroupedArgs& args, const uint8_t* const (&windows)[Pixels],
                                const std::byte* weights, U8 rotation, I32 (&sums)[Pixels][4]) {
  QATC_UNROLL
  for (auto& pixel : sums) pixel[0] = pixel[1] = pixel[2] = pixel[3] = hn::Zero(kI32);
  for (const int64_t offset : args.taps) {
    I32 words[Pixels];
    QATC_UNROLL
    for (int p = 0; p < Pixels; ++p) words[p] = load_words(windows[p] + offset);
    for (int64_t left = args.group_words;;) {
      const std::byte* const outputs[4] = {weights, weights + kBytes, weights + 2 * kBytes,
                                           weights + 3 * kBytes};
      weights += 4 * kBytes;
      QATC_UNROLL
      for (int p = 0; p < Pixels; ++p) step_row<Mac>(sums[p], words[p], outputs);
      if (--left == 0) break;
      QATC_UNROLL
      for (I32& each : words)
        each = hn::BitCast(kI32, hn::TableLookupBytes(hn::BitCast(kU8, each), rotation));
    }
  }
  QATC_UNROLL
  for (auto& pixel : sums) {
    QATC_UNROLL
    for (I32& sum : pixel) sum = finished(sum);
    transpose_words(pixel);
  }
}

template <class Mac, Shortcut Ops>
HWY_NOINLINE void grouped_with(const GroupedArgs& arguments, const Writer& shared) {
  constexpr int kPixels = kBlockVectors;  // Their sums fill half the registers.
  // Copies, which no store of bytes can be thought to change.
  const GroupedArgs args = arguments;
  const Writer writer = shared;
  const U8 rotation = rotation_within(args.group_words);
  const int64_t count = std::ssize(args.windows);
  const int64_t depth = 4 * args.group_words * std::ssize(args.taps);
  for (int64_t c = 0; c < args.out.channels; c += kBytes) {
    for (int64_t first = 0; first < count; first += kPixels) {
      const uint8_t* windows[kPixels];
      QATC_UNROLL
      for (int p = 0; p < kPixels; ++p)
        windows[p] = args.input + args.windows[std::min(first + p, count - 1)] + c;
      I32 sums[kPixels][4];
      multiply_groups<Mac>(args, windows, args.weights + c * depth, rotation, sums);
      QATC_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        if (first + p == count) break;
        QATC_UNROLL
        for (int i = 0; i < 4; ++i)
          sums[p][i] = hn::Add(sums[p][i], load_words(args.out.bias + c + i * kLanes));
        write_block<Ops>(writer, sums[p], first + p, c);
      }
    }
  }
}

template <Shortcut Ops>
void grouped_by_product(const GroupedArgs& args, const Writer& writer) {
  if (!kHasDotProduct && args.product == Product::AnyBytes)
    return grouped_with<AnyBytes, Ops>(args, writer);
  grouped_with<PairSafeBytes, Ops>(args, writer);
}

inline void grouped(const GroupedArgs& args) {
  using enum Shortcut;
  const Writer writer(args.out, Order::Interleaved);
  if (writer.shortcut() == Float) return grouped_by_product<Float>(args, writer);
  if (writer.shortcut() == Nothing) return grouped_by_product<Nothing>(args, writer);
  grouped_by_product<AnyPostOps>(args, writer);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
