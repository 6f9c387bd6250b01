// Depthwise convolution for CPUs with a dot product. The bytes of four input rows are interleaved
// into words once, and each word then serves every window that it is in: all taps of the kernel's
// width, and two output rows. The packer is in sliding_depthwise_conv.cc.
#pragma once

#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Writes four vectors of words for each of `count` columns of four rows, from column `x` on.
HWY_NOINLINE inline void interleave_rows(const SlidingDepthwiseArgs& arguments, int64_t top,
                                         int64_t x, int64_t count, int64_t channel, I32* out) {
  const SlidingDepthwiseArgs args = arguments;
  const I32 padding = hn::BitCast(kI32, hn::Set(kU8, args.padding));
  const int64_t before = std::clamp<int64_t>(-x, 0, count);
  const int64_t inside = std::clamp<int64_t>(args.width - x - before, 0, count - before);
  const int64_t left = args.channels - channel;
  for (int64_t i = 0; i < 4 * before; ++i) *out++ = padding;
  // A row outside the image is one pixel of padding, again and again.
  const auto* blank = reinterpret_cast<const uint8_t*>(&padding);
  const uint8_t* rows[4];
  int64_t steps[4];
  QATC_UNROLL
  for (int r = 0; r < 4; ++r) {
    const int64_t y = top + r * args.dilation[0];
    const bool is_inside = y >= 0 && y < args.height && inside > 0;
    rows[r] =
        is_inside ? args.input + (y * args.width + x + before) * args.channels + channel : blank;
    steps[r] = is_inside ? args.channels : 0;
  }
  for (int64_t i = 0; i < inside; ++i, out += 4) {
    U8 bytes[4];
    QATC_UNROLL
    for (int r = 0; r < 4; ++r) bytes[r] = load_some(kU8, rows[r] + i * steps[r], left);
    const I16 lower01 = hn::BitCast(kI16, hn::InterleaveLower(kU8, bytes[0], bytes[1]));
    const I16 lower23 = hn::BitCast(kI16, hn::InterleaveLower(kU8, bytes[2], bytes[3]));
    const I16 upper01 = hn::BitCast(kI16, hn::InterleaveUpper(kU8, bytes[0], bytes[1]));
    const I16 upper23 = hn::BitCast(kI16, hn::InterleaveUpper(kU8, bytes[2], bytes[3]));
    out[0] = hn::BitCast(kI32, hn::InterleaveLower(kI16, lower01, lower23));
    out[1] = hn::BitCast(kI32, hn::InterleaveUpper(kI16, lower01, lower23));
    out[2] = hn::BitCast(kI32, hn::InterleaveLower(kI16, upper01, upper23));
    out[3] = hn::BitCast(kI32, hn::InterleaveUpper(kI16, upper01, upper23));
  }
  for (int64_t i = 0; i < 4 * (count - before - inside); ++i) *out++ = padding;
}

/// Neighbouring outputs of `Rows` rows, for one block of channels.
template <int Rows>
struct SlidingTile {
  const SlidingDepthwiseArgs& args;
  Writer write;
  int64_t channel;
  int64_t first_pixel;
  int64_t rows;  ///< Those of `Rows` that the image has.

  template <int Columns>
  HWY_NOINLINE void run(int64_t first) {
    const int64_t step = args.stride[1] * 4 * kBytes;
    const std::byte* weights = args.weights + channel * args.taps * Rows * 4;
    I32 results[Rows][Columns][4];
    for (int part = 0; part < 4; ++part) {
      I32 sums[Columns][Rows];
      const std::byte* inputs[Columns];
      QATC_UNROLL
      for (int x = 0; x < Columns; ++x) {
        inputs[x] = args.strip + (first + x) * step;
        QATC_UNROLL
        for (I32& sum : sums[x]) sum = load_words(args.out.bias + channel + part * kLanes);
      }
      const int32_t* offset = args.offsets;
      do {
        const int64_t at = *offset + part * kBytes;
        I32 taps[Rows];
        QATC_UNROLL
        for (int r = 0; r < Rows; ++r, weights += kBytes) taps[r] = load_words(weights);
        QATC_UNROLL
        for (int x = 0; x < Columns; ++x) {
          const I32 words = load_words(inputs[x] + at);
          QATC_UNROLL
          for (int r = 0; r < Rows; ++r) sums[x][r] = AnyBytes::step(sums[x][r], words, taps[r]);
        }
      } while (++offset != args.offsets + args.taps);
      QATC_UNROLL
      for (int x = 0; x < Columns; ++x) {
        QATC_UNROLL
        for (int r = 0; r < Rows; ++r) results[r][x][part] = sums[x][r];
      }
    }
    int64_t pixels[Rows][Columns];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      QATC_UNROLL
      for (int x = 0; x < Columns; ++x) pixels[r][x] = first_pixel + r * args.out_width + first + x;
    }
    write(args.out, results[0][0], pixels[0], rows * Columns, channel);
  }
};

template <int Rows>
void slide(const SlidingDepthwiseArgs& args) {
  const Writer write = writer_for<4, Order::Interleaved>(args.out);
  for (int64_t y = args.first_row; y < args.end_row; y += Rows) {
    const int64_t top = y * args.stride[0] - args.margin[0];
    for (int64_t x = 0; x < args.out_width; x += args.run) {
      const int64_t count = std::min(args.run, args.out_width - x);
      const int64_t columns = args.strip_columns - (args.run - count) * args.stride[1];
      for (int64_t channel = 0; channel < args.channels; channel += kBytes) {
        for (int64_t quad = 0; quad < args.quads; ++quad) {
          interleave_rows(args, top + 4 * quad * args.dilation[0],
                          x * args.stride[1] - args.margin[1], columns, channel,
                          as<I32>(args.strip) + quad * args.strip_columns * 4);
        }
        SlidingTile<Rows> tile{args, write, channel, y * args.out_width + x,
                               std::min<int64_t>(Rows, args.end_row - y)};
        for_each_run<most_rows(2)>(count, tile);
      }
    }
  }
}

inline void sliding_depthwise(const SlidingDepthwiseArgs& args) {
  if constexpr (kHasDotProduct) args.rows_at_once == 2 ? slide<2>(args) : slide<1>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
