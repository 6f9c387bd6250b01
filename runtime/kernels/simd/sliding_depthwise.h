// Depthwise convolution for CPUs with a dot product. The bytes of four input rows are interleaved
// into words once, and each word then serves every window that it is in: all taps of the kernel's
// width, and two output rows. The packer is in sliding_depthwise_conv.cc.
#pragma once

#include "runtime/kernels/simd/products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The vectors of bytes of one input row. A block that would leave its vectors half empty has
/// `Halves` of 2, and takes two rows side by side.
template <int Halves>
class RowReader {
 public:
  HWY_INLINE RowReader() = default;
  /// A row outside the image is the one pixel `blank`, again and again.
  HWY_INLINE RowReader(const SlidingDepthwiseArgs& args, const int64_t (&tops)[Halves],
                       int64_t below, int64_t x, int64_t channel, const uint8_t* blank) {
    QATC_UNROLL
    for (int h = 0; h < Halves; ++h) {
      const int64_t y = tops[h] + below;
      const bool is_inside = y >= 0 && y < args.height;
      first_[h] = is_inside ? args.input + (y * args.width + x) * args.channels + channel : blank;
      step_[h] = is_inside ? args.channels : 0;
    }
  }

  HWY_INLINE U8 read(int64_t column, int64_t count) const {
    if constexpr (Halves == 1) {
      return load_some(kU8, first_[0] + column * step_[0], count);
    } else {
      return hn::Combine(kU8, load_some(kHalfU8, first_[1] + column * step_[1], count),
                         load_some(kHalfU8, first_[0] + column * step_[0], count));
    }
  }

 private:
  const uint8_t* first_[Halves];
  int64_t step_[Halves];
};

/// Writes four vectors of words for each of `count` columns of four rows, from column `x` on.
template <int Halves>
HWY_INLINE void interleave_rows(const SlidingDepthwiseArgs& args, const int64_t (&tops)[Halves],
                                int64_t quad, int64_t x, int64_t count, int64_t channel, I32* out) {
  const I32 padding = hn::BitCast(kI32, hn::Set(kU8, args.padding));
  const int64_t before = std::clamp<int64_t>(-x, 0, count);
  const int64_t inside = std::clamp<int64_t>(args.width - x - before, 0, count - before);
  const int64_t left = args.channels - channel;
  RowReader<Halves> rows[4];
  QATC_UNROLL
  for (int r = 0; r < 4; ++r) {
    rows[r] = {args,
               tops,
               (4 * quad + r) * args.dilation[0],
               inside > 0 ? x + before : 0,
               channel,
               reinterpret_cast<const uint8_t*>(&padding)};
  }
  for (int64_t i = 0; i < 4 * before; ++i) *out++ = padding;
  for (int64_t i = 0; i < inside; ++i, out += 4) {
    U8 bytes[4];
    QATC_UNROLL
    for (int r = 0; r < 4; ++r) bytes[r] = rows[r].read(i, left);
    interleave_rows(bytes, out);
  }
  for (int64_t i = 0; i < 4 * (count - before - inside); ++i) *out++ = padding;
}

/// The sums of one block for the windows that start at `words` in the strip.
template <int Columns, int Rows>
HWY_INLINE void multiply_windows(const SlidingDepthwiseArgs& args,
                                 const std::byte* const (&words)[Columns], int64_t channel,
                                 I32 (&sums)[Columns][Rows][4]) {
  QATC_UNROLL
  for (int i = 0; i < Columns * Rows * 4; ++i)
    sums[i / 4 / Rows][i / 4 % Rows][i % 4] = load_words(args.out.bias + channel + i % 4 * kLanes);
  const std::byte* weights = args.weights + channel * args.taps * Rows * 4;
  const int32_t* offset = args.offsets;
  const int32_t* const end = offset + args.taps;
  do {
    QATC_UNROLL
    for (int part = 0; part < 4; ++part) {
      I32 taps[Rows];
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r, weights += kBytes) taps[r] = load_words(weights);
      QATC_UNROLL
      for (int x = 0; x < Columns; ++x) {
        const I32 a = load_words(words[x] + *offset + part * kBytes);
        QATC_UNROLL
        for (int r = 0; r < Rows; ++r)
          sums[x][r][part] = AnyBytes::step(sums[x][r][part], a, taps[r]);
      }
    }
  } while (++offset != end);
  QATC_UNROLL
  for (int i = 0; i < Columns * Rows; ++i) {
    QATC_UNROLL
    for (I32& sum : sums[i / Rows][i % Rows]) sum = finished(sum);
  }
}

/// One block of channels of `Rows` output rows from `y` on, and of `count` columns from `x` on.
/// With two `Halves`, it also does the next `Rows` rows.
template <int Rows, int Halves, Shortcut Ops>
HWY_NOINLINE void slide_block(const SlidingDepthwiseArgs& args, const Writer& writer, int64_t y,
                              int64_t x, int64_t count, int64_t channel) {
  constexpr int kColumns = (kHas32Registers ? 4 : 2) / Rows;
  int64_t tops[Halves];
  int64_t corners[Halves];
  QATC_UNROLL
  for (int h = 0; h < Halves; ++h) {
    // At the end of the band the halves overlap, and write some outputs twice.
    const int64_t row = std::max(std::min(y + h * Rows, args.end_row - Rows), y);
    tops[h] = row * args.stride[0] - args.margin[0];
    corners[h] = row * args.out_width + x;
  }
  const int64_t columns = args.strip_columns - (args.run - count) * args.stride[1];
  for (int64_t quad = 0; quad < args.quads; ++quad) {
    interleave_rows(args, tops, quad, x * args.stride[1] - args.margin[1], columns, channel,
                    as<I32>(args.strip) + quad * args.strip_columns * 4);
  }
  const Writer own = writer;
  const Floats multipliers = own.multipliers<4 / Halves, Order::Interleaved>(channel);
  const int64_t rows = args.end_row - y;
  const int64_t out_width = args.out_width;
  for (int64_t first = 0; first < count; first += kColumns) {
    const std::byte* words[kColumns];
    QATC_UNROLL
    for (int i = 0; i < kColumns; ++i)
      words[i] = args.strip + std::min(first + i, count - 1) * args.stride[1] * 4 * kBytes;
    I32 sums[kColumns][Rows][4];
    multiply_windows(args, words, channel, sums);
    QATC_UNROLL
    for (int i = 0; i < kColumns * Rows; ++i) {
      const int r = i / kColumns;
      const int column = i % kColumns;
      if ((r > 0 && r >= rows) || (column > 0 && first + column >= count)) continue;
      int64_t pixels[Halves];
      QATC_UNROLL
      for (int h = 0; h < Halves; ++h) pixels[h] = corners[h] + r * out_width + first + column;
      own.write_vector<4 / Halves, Order::Interleaved, Ops>(sums[column][r], multipliers, pixels,
                                                            channel);
    }
  }
}

template <int Rows, Shortcut Ops>
void slide_with(const SlidingDepthwiseArgs& args, const Writer& writer) {
  const int64_t whole = sliding_whole_channels(args.channels, kLanes);
  for (int64_t y = args.first_row; y < args.end_row; y += Rows) {
    for (int64_t x = 0; x < args.out_width; x += args.run) {
      const int64_t count = std::min(args.run, args.out_width - x);
      for (int64_t channel = 0; channel < whole; channel += kBytes)
        slide_block<Rows, 1, Ops>(args, writer, y, x, count, channel);
      if constexpr (kLanes > 4) {
        if (whole < args.channels && (y - args.first_row) / Rows % 2 == 0)
          slide_block<Rows, 2, Ops>(args, writer, y, x, count, whole);
      }
    }
  }
}

template <int Rows>
void slide(const SlidingDepthwiseArgs& args) {
  using enum Shortcut;
  const Writer writer(args.out, Order::Interleaved);
  if (writer.shortcut() == Nothing) return slide_with<Rows, Nothing>(args, writer);
  if (writer.shortcut() == Float) return slide_with<Rows, Float>(args, writer);
  if constexpr (kMayPermuteBytes) {
    if (writer.shortcut() == OneTable) return slide_with<Rows, OneTable>(args, writer);
  }
  slide_with<Rows, AnyPostOps>(args, writer);
}

inline void sliding_depthwise(const SlidingDepthwiseArgs& args) {
  if constexpr (kHasDotProduct) args.rows_at_once == 2 ? slide<2>(args) : slide<1>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
