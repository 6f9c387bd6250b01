// A stem by exact Winograd F(3,4) on its cells: 48 multiplications for an output of a 7x7 kernel,
// and not 147. It has the six points of F(4,3), and so the same input transform. A product has so
// few words that a column of them is transformed back without leaving the registers.
#pragma once

#include "runtime/kernels/simd/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The room of one coefficient of a tile: a cell as int16, or a vector if that is larger.
constexpr int64_t kCellCoefficientBytes = std::max(2 * kCellBytes, kBytes);

HWY_NOINLINE inline void transform_cells(const uint8_t* corner, int64_t row_bytes, std::byte* to) {
  const uint8_t* cells[6][6];
  QATC_UNROLL
  for (int y = 0; y < 6; ++y) {
    QATC_UNROLL
    for (int x = 0; x < 6; ++x) cells[y][x] = corner + y * row_bytes + x * kCellBytes;
  }
  for (int64_t c = 0; c < kCellBytes; c += kShorts)
    transform_vector<4>(cells, c, std::min(kCellBytes, kShorts), to + 2 * c, kCellCoefficientBytes);
}

HWY_INLINE std::array<I32, 3> three_outputs(const I32 (&m)[6]) {
  const I32 sum12 = hn::Add(m[1], m[2]);
  const I32 sum34 = hn::Add(m[3], m[4]);
  const I32 difference34 = hn::Sub(m[3], m[4]);
  return {hn::Add(hn::Add(m[0], sum12), sum34),
          hn::Add(hn::Sub(m[1], m[2]), hn::Add(difference34, difference34)),
          hn::Add(sum12, hn::ShiftLeft<2>(hn::Add(sum34, m[5])))};
}

/// The sums of one tile, for two vectors of channels.
HWY_NOINLINE inline void multiply_stem_tile(const std::byte* coefficients, const std::byte* weights,
                                            const int32_t* bias, I32 (&sums)[9][2]) {
  I32 rows[2][3][6];
  QATC_KEEP_LOOP
  for (int x = 0; x < 6; ++x) {
    I32 column[2][6];
    QATC_UNROLL
    for (int y = 0; y < 6; ++y, coefficients += kCellCoefficientBytes) {
      QATC_UNROLL
      for (int word = 0; word < kCellWords; ++word) {
        const I32 a = broadcast_word(coefficients + 4 * word);
        QATC_UNROLL
        for (int v = 0; v < 2; ++v, weights += kBytes) {
          const I32 w = load_words(weights);
          column[v][y] =
              word > 0 ? Shorts::step(column[v][y], a, w)
                       : hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, w));
        }
      }
    }
    QATC_UNROLL
    for (int v = 0; v < 2; ++v) {
      const auto reduced = three_outputs(column[v]);
      QATC_UNROLL
      for (int y = 0; y < 3; ++y) rows[v][y][x] = reduced[y];
    }
  }
  QATC_UNROLL
  for (int v = 0; v < 2; ++v) {
    QATC_UNROLL
    for (int y = 0; y < 3; ++y) {
      const auto row = three_outputs(rows[v][y]);
      QATC_UNROLL
      for (int x = 0; x < 3; ++x)
        sums[3 * y + x][v] = hn::Add(Transform<4>::unscale(row[x]), load_words(bias + v * kLanes));
    }
  }
}

inline void winograd_stem(const WinogradStemArgs& args) {
  // The coefficients of a run and the weights of two vectors share the first-level cache.
  constexpr int64_t kRunTiles = 10;
  constexpr int64_t kChannelBytes = 36 * kCellWords * 4;
  alignas(kCacheLine) std::byte coefficients[kRunTiles][36 * kCellCoefficientBytes];
  const Writer writer(args.out, Order::Plain);
  for (int64_t y = 0; y < args.out_height; y += 3) {
    for (int64_t first = 0; first < args.out_width; first += 3 * kRunTiles) {
      const int64_t end = std::min(first + 3 * kRunTiles, args.out_width);
      for (int64_t x = first; x < end; x += 3)
        transform_cells(args.cells + y * args.row_bytes + x * kCellBytes, args.row_bytes,
                        coefficients[(x - first) / 3]);
      for (int64_t c = 0; c < args.out.channels; c += 2 * kLanes) {
        for (int64_t x = first; x < end; x += 3) {
          I32 sums[9][2];
          multiply_stem_tile(coefficients[(x - first) / 3], args.weights + c * kChannelBytes,
                             args.out.bias + c, sums);
          const Pair inside = {std::min<int64_t>(args.out_height - y, 3),
                               std::min<int64_t>(end - x, 3)};
          write_tile<3>(writer, sums, y * args.out_width + x, inside, args.out_width, c);
        }
      }
    }
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
