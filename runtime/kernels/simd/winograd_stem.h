// A stem by exact Winograd F(3,4) on its cells: 48 multiplications for an output of a 7x7 kernel,
// and not 147. It has the six points of F(4,3), and so the same input transform. A product has so
// few words that a column of them is transformed back without leaving the registers.
#pragma once

#include "runtime/kernels/simd/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The coefficients of one tile, column by column. Each is a cell as int16.
using StemCoefficients = int16_t[36][kCellBytes];

/// The tiles and the vectors of channels whose columns of sums the registers hold.
constexpr int kStemTiles = kHas32Registers ? 4 : 1;
constexpr int kStemVectors = kHas32Registers ? 1 : 2;

HWY_NOINLINE inline void transform_cells(const uint8_t* corner, int64_t row_bytes,
                                         StemCoefficients& to) {
  constexpr hn::CappedTag<int16_t, kCellBytes> kShortCell;
  constexpr hn::Rebind<uint8_t, decltype(kShortCell)> kByteCell;
  using Cell = hn::Vec<decltype(kShortCell)>;
  for (int64_t c = 0; c < kCellBytes; c += hn::MaxLanes(kShortCell)) {
    Cell rows[6][6];
    QATC_UNROLL
    for (int y = 0; y < 6; ++y) {
      QATC_UNROLL
      for (int x = 0; x < 6; ++x)
        rows[y][x] = hn::PromoteTo(
            kShortCell, hn::LoadU(kByteCell, corner + y * row_bytes + x * kCellBytes + c));
      Transform<4>::input(rows[y]);
    }
    QATC_UNROLL
    for (int x = 0; x < 6; ++x) {
      Cell column[6];
      QATC_UNROLL
      for (int y = 0; y < 6; ++y) column[y] = rows[y][x];
      Transform<4>::input(column);
      QATC_UNROLL
      for (int y = 0; y < 6; ++y) hn::Store(column[y], kShortCell, &to[6 * x + y][c]);
    }
  }
}

using StemSums = I32[kStemTiles][9][kBlockVectors];

/// The sums of `kStemTiles` tiles, for `kStemVectors` vectors of a block. Along one axis, the
/// output transform of six products is
///   y0 = m0 + (m1 + m2) + (m3 + m4)
///   y1 = (m1 - m2) + 2 (m3 - m4)
///   y2 = (m1 + m2) + 4 (m3 + m4 + m5)
/// With m0 and m5 last, its additions lie between the multiplications, and run beside them.
template <bool HasEightTaps>
class StemProduct {
 public:
  static HWY_NOINLINE void compute(const StemCoefficients* tiles, const std::byte* weights,
                                   const int32_t* bias, int64_t vector, StemSums& sums) {
    const auto finish = [&](int i, int y, int x, I32 sum) HWY_ATTR {
      const int64_t v = vector + i % kStemVectors;
      sums[i / kStemVectors][3 * y + x][v] =
          hn::Add(divide_by_nine_and_shift(sum, 6), load_words(bias + v * kLanes));
    };
    I32 rows[kCount][3][5];
    QATC_KEEP_LOOP
    for (int x = 1; x < 5; ++x)
      StemProduct(tiles, weights, x).column([&](int i, int y, I32 m) HWY_ATTR {
        rows[i][y][x] = m;
      });
    I32 last_but_m5[kCount][3];
    StemProduct(tiles, weights, 0).column([&](int i, int y, I32 m0) HWY_ATTR {
      const auto& m = rows[i][y];
      const I32 sum12 = hn::Add(m[1], m[2]);
      const I32 sum34 = hn::Add(m[3], m[4]);
      finish(i, y, 0, hn::Add(hn::Add(m0, sum12), sum34));
      finish(i, y, 1, middle_output(hn::Sub(m[1], m[2]), m[3], m[4]));
      last_but_m5[i][y] = hn::Add(sum12, hn::ShiftLeft<2>(sum34));
    });
    StemProduct(tiles, weights, 5).column([&](int i, int y, I32 m5) HWY_ATTR {
      finish(i, y, 2, hn::Add(last_but_m5[i][y], hn::ShiftLeft<2>(m5)));
    });
  }

 private:
  static constexpr int kCount = kStemTiles * kStemVectors;
  using Products = std::array<I32, kCount>;

  HWY_INLINE StemProduct(const StemCoefficients* tiles, const std::byte* weights, int column)
      : tiles_(tiles), weights_(weights), column_(column) {}

  static HWY_INLINE I32 middle_output(I32 difference12, I32 m3, I32 m4) {
    const I32 difference34 = hn::Sub(m3, m4);
    return hn::Add(difference12, hn::Add(difference34, difference34));
  }

  /// Calls `emit(i, y, value)` with the output transform down this column of coefficients.
  template <class Emit>
  HWY_INLINE void column(const Emit& emit) const {
    const Products m1 = multiply(1);
    const Products m2 = multiply(2);
    const Products m3 = multiply(3);
    Products sum12, difference12;
    QATC_UNROLL
    for (int i = 0; i < kCount; ++i) {
      difference12[i] = finished(hn::Sub(m1[i], m2[i]));
      sum12[i] = finished(hn::Add(m1[i], m2[i]));
    }
    const Products m4 = multiply(4);
    Products sum34, sum1234;
    QATC_UNROLL
    for (int i = 0; i < kCount; ++i) {
      sum34[i] = hn::Add(m3[i], m4[i]);
      sum1234[i] = hn::Add(sum12[i], sum34[i]);
      emit(i, 1, middle_output(difference12[i], m3[i], m4[i]));
    }
    const Products sum345 = multiply(5, &sum34);
    QATC_UNROLL
    for (int i = 0; i < kCount; ++i) emit(i, 2, hn::Add(sum12[i], hn::ShiftLeft<2>(sum345[i])));
    const Products first = multiply(0, &sum1234);
    QATC_UNROLL
    for (int i = 0; i < kCount; ++i) emit(i, 0, first[i]);
  }

  /// The products of one coefficient of this column, added to `start` if there is one.
  HWY_INLINE Products multiply(int row, const Products* start = nullptr) const {
    const int coefficient = 6 * column_ + row;
    Products sums = start ? *start : Products{};
    QATC_UNROLL
    for (int word = 0; word < kCellWords; ++word) {
      if (!HasEightTaps && needs_eight_taps(column_, row, word)) continue;
      const std::byte* weights =
          weights_ + (coefficient * kCellWords + word) * kStemVectors * kBytes;
      QATC_UNROLL
      for (int t = 0; t < kStemTiles; ++t) {
        const int16_t* input = &tiles_[t][coefficient][2 * word];
        const I32 a = broadcast_word(input);
        QATC_UNROLL
        for (int v = 0; v < kStemVectors; ++v) {
          const I32 w = load_words(weights + v * kBytes);
          I32& sum = sums[t * kStemVectors + v];
          if (word == 0 && !start) {
            sum = hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, w));
          } else {
            sum = kStemVectors == 1 ? step_once(sum, input, w) : Shorts::step(sum, a, w);
          }
        }
      }
    }
    return sums;
  }

  const StemCoefficients* tiles_;
  const std::byte* weights_;
  int column_;
};

inline void winograd_stem(const WinogradStemArgs& args) {
  // The coefficients of a run share the first-level cache with the weights that pass by.
  constexpr int64_t kRunTiles = kHas32Registers ? kStemTiles : 10;
  constexpr int64_t kChannelBytes = 36 * kCellWords * 4;
  alignas(kCacheLine) StemCoefficients coefficients[kRunTiles] = {};
  Pair corners[kRunTiles];
  const Writer writer(args.out, Order::Plain);
  const auto multiply =
      args.has_eight_taps ? StemProduct<true>::compute : StemProduct<false>::compute;
  for (int64_t y = 0, x = 0; y < args.out_height;) {
    int64_t count = 0;
    for (; count < kRunTiles && y < args.out_height; ++count) {
      corners[count] = {y, x};
      transform_cells(args.cells + y * args.row_bytes + x * kCellBytes, args.row_bytes,
                      coefficients[count]);
      x = x + 3 < args.out_width ? x + 3 : 0;
      if (x == 0) y += 3;
    }
    for (int64_t c = 0; c < args.out.channels; c += kBlock) {
      for (int64_t first = 0; first < count; first += kStemTiles) {
        I32 sums[kStemTiles][9][kBlockVectors];
        for (int64_t v = 0; v < kBlockVectors && c + v * kLanes < args.out.channels;
             v += kStemVectors)
          multiply(coefficients + first, args.weights + (c + v * kLanes) * kChannelBytes,
                   args.out.bias + c, v, sums);
        for (int64_t t = first; t < std::min(first + kStemTiles, count); ++t) {
          const auto [top, left] = corners[t];
          const Pair inside = {std::min<int64_t>(args.out_height - top, 3),
                               std::min<int64_t>(args.out_width - left, 3)};
          write_tile<3>(writer, sums[t - first], top * args.out_width + left, inside,
                        args.out_width, c);
        }
      }
    }
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
