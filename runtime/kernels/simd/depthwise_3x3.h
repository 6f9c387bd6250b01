// A 3x3 depthwise convolution that walks down each column of outputs. The three pixels of an input
// row are interleaved once, and serve every window that holds them. Their word is (left, middle,
// middle, right), so that each row of the kernel can keep its safe pair of taps together.
#pragma once

#include "runtime/kernels/simd/depthwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Four vectors of words or of sums: one for each channel of a block.
using BlockWords = std::array<I32, 4>;

/// Reads the rows of one column of windows, from the top down.
class WindowRows {
 public:
  HWY_INLINE WindowRows(const Depthwise3x3Args& args, int64_t x)
      : padding_(args.padding),
        height_(args.height),
        y_(args.first_row * args.stride - args.margin[0]) {
    QATC_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int64_t column = x * args.stride - args.margin[1] + i;
      const bool inside = column >= 0 && column < args.width;
      steps_[i] = inside ? args.width * args.out.channels : 0;
      pixels_[i] =
          inside ? args.input + column * args.out.channels + std::max<int64_t>(y_, 0) * steps_[i]
                 : padding_;
    }
  }

  HWY_INLINE WindowRows from_channel(int64_t channel) const {
    WindowRows rows = *this;
    QATC_UNROLL
    for (const uint8_t*& pixel : rows.pixels_) pixel += channel;
    return rows;
  }

  HWY_INLINE BlockWords next() {
    U8 taps[3];
    if (HWY_LIKELY(static_cast<uint64_t>(y_++) < static_cast<uint64_t>(height_))) {
      QATC_UNROLL
      for (int i = 0; i < 3; ++i) {
        taps[i] = hn::LoadU(kU8, pixels_[i]);
        pixels_[i] += steps_[i];
      }
    } else {
      taps[0] = taps[1] = taps[2] = hn::LoadU(kU8, padding_);
    }
    BlockWords words;
    make_words(hn::InterleaveLower(kU8, taps[0], taps[1]),
               hn::InterleaveLower(kU8, taps[1], taps[2]), words.data());
    make_words(hn::InterleaveUpper(kU8, taps[0], taps[1]),
               hn::InterleaveUpper(kU8, taps[1], taps[2]), &words[2]);
    return words;
  }

 private:
  const uint8_t* padding_;
  int64_t height_, y_;
  const uint8_t* pixels_[3];
  int64_t steps_[3];
};

/// The weights and terms of one block of channels.
struct ChannelBlock {
  const std::byte* weights;
  const int32_t* bias;
  const float* multipliers;

  /// Left alone, GCC computes every address ahead of the loop, and reloads each from the stack.
  HWY_INLINE ChannelBlock anew() const {
    return {opaque(weights), opaque(bias), opaque(multipliers)};
  }

  HWY_INLINE BlockWords add_row(int row, BlockWords sums, const BlockWords& words) const {
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      sums[i] = step_from<PairSafeBytes>(sums[i], words[i], weights + (4 * row + i) * kBytes);
    return sums;
  }

  HWY_INLINE BlockWords first_row(const BlockWords& words) const {
    BlockWords sums;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = load_words(bias + i * kLanes);
    return add_row(0, sums, words);
  }

  HWY_INLINE void write(const BlockWords& sums, const Narrower& narrow, uint8_t* to) const {
    Floats scaled;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      scaled.part[i] =
          hn::Mul(hn::ConvertTo(kF32, sums[i]), hn::LoadU(kF32, multipliers + i * kLanes));
    hn::StoreU(narrow.small_within_lanes(scaled), kU8, to);
  }
};

/// Writes `count` outputs, which are `step` apart.
template <int Stride>
HWY_INLINE void depthwise_column(WindowRows rows, ChannelBlock block, const Narrower& narrow,
                                 uint8_t* to, int64_t step, int64_t count) {
  // `sums` has two rows of the present window. With stride 1, `next` has one row of the next.
  BlockWords sums = block.first_row(rows.next());
  BlockWords words = rows.next();
  sums = block.add_row(1, sums, words);
  BlockWords next = Stride == 1 ? block.first_row(words) : BlockWords{};
  for (const uint8_t* last = to + (count - 1) * step; to != last; to += step) {
    block = block.anew();
    words = rows.next();
    const BlockWords done = block.add_row(2, sums, words);
    if constexpr (Stride == 1) {
      sums = block.add_row(1, next, words);
      next = block.first_row(words);
    } else {
      sums = block.first_row(words);
      sums = block.add_row(1, sums, rows.next());
    }
    block.write(done, narrow, to);
  }
  block = block.anew();
  block.write(block.add_row(2, sums, rows.next()), narrow, to);
}

template <int Stride>
HWY_NOINLINE void depthwise_3x3_with(const Depthwise3x3Args& args) {
  const Destination& out = args.out;
  const Narrower narrow(out.epilogue->stage);
  for (int64_t x = 0; x < args.out_width; ++x) {
    const WindowRows rows(args, x);
    for (int64_t slot = 0; slot < out.channels; slot += kBytes) {
      const int64_t channel = std::min(slot, out.channels - kBytes);
      depthwise_column<Stride>(rows.from_channel(channel),
                               {args.weights + 12 * slot, out.bias + slot, out.multipliers + slot},
                               narrow, as<uint8_t>(out.data) + x * out.stride + channel,
                               args.out_width * out.stride, args.end_row - args.first_row);
    }
  }
}

inline void depthwise_3x3(const Depthwise3x3Args& args) {
  args.stride == 1 ? depthwise_3x3_with<1>(args) : depthwise_3x3_with<2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
