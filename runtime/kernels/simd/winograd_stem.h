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

HWY_INLINE std::array<I32, 3> three_outputs(const I32 (&m)[6]) {
  const I32 sum12 = hn::Add(m[1], m[2]);
  const I32 sum34 = hn::Add(m[3], m[4]);
  const I32 difference34 = hn::Sub(m[3], m[4]);
  return {hn::Add(hn::Add(m[0], sum12), sum34),
          hn::Add(hn::Sub(m[1], m[2]), hn::Add(difference34, difference34)),
          hn::Add(sum12, hn::ShiftLeft<2>(hn::Add(sum34, m[5])))};
}

/// The sums of `kStemTiles` tiles, for `kStemVectors` vectors of a block from `vector` on.
HWY_NOINLINE inline void multiply_stem_tiles(const StemCoefficients* tiles,
                                             const std::byte* weights, const int32_t* bias,
                                             int64_t vector,
                                             I32 (&sums)[kStemTiles][9][kBlockVectors]) {
  constexpr int kCount = kStemTiles * kStemVectors;
  I32 rows[kCount][3][6];
  QATC_KEEP_LOOP
  for (int x = 0; x < 6; ++x) {
    I32 column[kCount][6];
    QATC_UNROLL
    for (int y = 0; y < 6; ++y) {
      QATC_UNROLL
      for (int word = 0; word < kCellWords; ++word, weights += kStemVectors * kBytes) {
        QATC_UNROLL
        for (int t = 0; t < kStemTiles; ++t) {
          const int16_t* input = &tiles[t][6 * x + y][2 * word];
          const I32 a = broadcast_word(input);
          QATC_UNROLL
          for (int v = 0; v < kStemVectors; ++v) {
            const I32 w = load_words(weights + v * kBytes);
            I32& sum = column[t * kStemVectors + v][y];
            if (word == 0) {
              sum = hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, w));
            } else {
              sum = kStemVectors == 1 ? step_once(sum, input, w) : Shorts::step(sum, a, w);
            }
          }
        }
      }
    }
    QATC_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const auto reduced = three_outputs(column[i]);
      QATC_UNROLL
      for (int y = 0; y < 3; ++y) rows[i][y][x] = reduced[y];
    }
  }
  QATC_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const int64_t v = vector + i % kStemVectors;
    QATC_UNROLL
    for (int y = 0; y < 3; ++y) {
      const auto row = three_outputs(rows[i][y]);
      QATC_UNROLL
      for (int x = 0; x < 3; ++x) {
        sums[i / kStemVectors][3 * y + x][v] =
            hn::Add(divide_by_nine_and_shift(row[x], 6), load_words(bias + v * kLanes));
      }
    }
  }
}

inline void winograd_stem(const WinogradStemArgs& args) {
  // The coefficients of a run share the first-level cache with the weights that pass by.
  constexpr int64_t kRunTiles = kHas32Registers ? kStemTiles : 10;
  constexpr int64_t kChannelBytes = 36 * kCellWords * 4;
  alignas(kCacheLine) StemCoefficients coefficients[kRunTiles] = {};
  Pair corners[kRunTiles];
  const Writer writer(args.out, Order::Plain);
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
          multiply_stem_tiles(coefficients + first, args.weights + (c + v * kLanes) * kChannelBytes,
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
