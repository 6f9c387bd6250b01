// A 3x3 depthwise convolution that walks down each column of outputs. The three pixels of an input
// row are interleaved once, and serve every window that holds them. Their word is (left, middle,
// middle, right), so that each row of the kernel can keep its safe pair of taps together.
#pragma once

#include "runtime/kernels/simd/depthwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Four vectors of words or of sums: one for each channel of a block.
using BlockWords = std::array<I32, 4>;

HWY_INLINE BlockWords words_of_taps(const U8 (&taps)[3]) {
  BlockWords words;
  interleave_rows({taps[0], taps[1], taps[1], taps[2]}, words.data());
  return words;
}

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
    return words_of_taps(taps);
  }

 private:
  const uint8_t* padding_;
  int64_t height_, y_;
  const uint8_t* pixels_[3];
  int64_t steps_[3];
};

/// The weights and terms of one block of channels.
class ChannelBlock {
 public:
  HWY_INLINE ChannelBlock(const std::byte* weights, const Destination& out, int64_t slot)
      : weights_(weights + 12 * slot),
        bias_(out.bias + slot),
        multipliers_(out.multipliers + slot) {}

  /// Left alone, GCC computes every address ahead of the loop, and reloads each from the stack.
  HWY_INLINE void forget_addresses() {
    weights_ = opaque(weights_);
    bias_ = opaque(bias_);
    multipliers_ = opaque(multipliers_);
  }

  HWY_INLINE BlockWords add_row(int row, BlockWords sums, const BlockWords& words) const {
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      sums[i] = step_from<PairSafeBytes>(sums[i], words[i], weights_ + (4 * row + i) * kBytes);
    return sums;
  }

  HWY_INLINE BlockWords first_row(const BlockWords& words) const {
    BlockWords sums;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = load_words(bias_ + i * kLanes);
    return add_row(0, sums, words);
  }

  HWY_INLINE Floats scale(const BlockWords& sums) const {
    Floats scaled;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      scaled.part[i] =
          hn::Mul(hn::ConvertTo(kF32, sums[i]), hn::LoadU(kF32, multipliers_ + i * kLanes));
    return scaled;
  }

 private:
  const std::byte* weights_;
  const int32_t* bias_;
  const float* multipliers_;
};

/// Calls `write` with the scaled sums of `count` outputs, from the top down.
template <int Stride, class Write>
HWY_INLINE void depthwise_column(WindowRows rows, ChannelBlock block, int64_t count,
                                 const Write& write) {
  // `sums` has two rows of the present window. With stride 1, `next` has one row of the next.
  BlockWords sums = block.first_row(rows.next());
  BlockWords words = rows.next();
  sums = block.add_row(1, sums, words);
  BlockWords next = Stride == 1 ? block.first_row(words) : BlockWords{};
  while (--count != 0) {
    block.forget_addresses();
    words = rows.next();
    const BlockWords done = block.add_row(2, sums, words);
    if constexpr (Stride == 1) {
      sums = block.add_row(1, next, words);
      next = block.first_row(words);
    } else {
      sums = block.first_row(words);
      sums = block.add_row(1, sums, rows.next());
    }
    write(block.scale(done));
  }
  block.forget_addresses();
  write(block.scale(block.add_row(2, sums, rows.next())));
}

template <int Stride, Shortcut Ops>
HWY_FLATTEN HWY_NOINLINE void depthwise_3x3_with(const Depthwise3x3Args& args,
                                                 const Writer& shared) {
  const Destination& out = args.out;
  const Writer writer = shared;
  for (int64_t x = 0; x < args.out_width; ++x) {
    const WindowRows rows(args, x);
    for (int64_t slot = 0; slot < out.channels; slot += kBytes) {
      const int64_t channel = std::min(slot, out.channels - kBytes);
      int64_t pixel = x;
      const auto write = [&, step = args.out_width](const Floats& scaled) HWY_ATTR {
        writer.write_scaled<4, Order::Interleaved, Ops, true>(scaled, &pixel, channel);
        pixel += step;
      };
      depthwise_column<Stride>(rows.from_channel(channel), ChannelBlock(args.weights, out, slot),
                               args.end_row - args.first_row, write);
    }
  }
}

template <Shortcut Ops>
void depthwise_3x3_by_stride(const Depthwise3x3Args& args) {
  const Writer writer(args.out, Order::Interleaved);
  args.stride == 1 ? depthwise_3x3_with<1, Ops>(args, writer)
                   : depthwise_3x3_with<2, Ops>(args, writer);
}

inline void depthwise_3x3(const Depthwise3x3Args& args) {
  if constexpr (!kHasDotProduct) {
    args.out.epilogue->kind == Epilogue::Kind::Float
        ? depthwise_3x3_by_stride<Shortcut::Float>(args)
        : depthwise_3x3_by_stride<Shortcut::Nothing>(args);
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
