// The products of F(4,3) with weights that are transformed online, where there are 32 registers.
// Those hold the sums of one column of coefficients for four tiles, which is all of a 7x7 map. So a
// transformed weight is used where it is made, and never stored.
#pragma once

#include "runtime/kernels/simd/winograd_online.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

HWY_INLINE I16 twice(I16 x) { return hn::Add(x, x); }

/// One column of coefficients, for one vector of channels.
template <int Column>
class ColumnProduct {
 public:
  /// `taps` is [column][word][row][lane][2]. The tiles' products are `kMostCoefficients * vectors`
  /// apart.
  HWY_INLINE ColumnProduct(const WinogradArgs& args, const std::byte* taps, I32* products,
                           int64_t vectors)
      : args_(args), taps_(taps), products_(products), vectors_(vectors) {}

  HWY_INLINE void multiply(Prefetcher& next_taps) const {
    auto [first, end] = args_.tiles_with(false, Column == 5);
    const int64_t end_of_last_row = args_.tiles_with(true, Column == 5)[1];
    for (; first + 4 <= end; first += 4)
      first + 2 < end_of_last_row ? run<4, 4>(first, next_taps) : run<4, 2>(first, next_taps);
    for (; first + 2 <= end; first += 2)
      first + 1 < end_of_last_row ? run<2, 2>(first, next_taps) : run<2, 1>(first, next_taps);
    if (first < end) run<1, 1>(first, next_taps);
  }

 private:
  static constexpr int64_t kWordBytes = 3 * kBytes / 2;  // Of one column of taps.

  /// The first `InLastRow` of the tiles need the last coefficient.
  template <int Tiles, int InLastRow>
  HWY_NOINLINE void run(int64_t first, Prefetcher& next_taps) const {
    const int64_t column_bytes = args_.channels / 2 * kWordBytes;
    const int64_t vector_bytes = PlaneLayout(args_).vector_bytes();
    const std::byte* planes[6];
    I32 sums[6][Tiles];
    QATC_UNROLL
    for (int y = 0; y < 6; ++y) {
      planes[y] = args_.coefficients + (6 * Column + y) * args_.plane_bytes + first * kBytes;
      QATC_UNROLL
      for (I32& sum : sums[y]) sum = hn::Zero(kI32);
    }
    Prefetcher ahead = next_taps;
    const std::byte* taps = taps_;
    int64_t vector = 0;
    do {
      int64_t at = vector;
      QATC_KEEP_LOOP
      for (int64_t word = 0; word < kLanes; ++word, at += 4, taps += kWordBytes) {
        const auto add = [&](int y, I16 weight) HWY_ATTR {
          QATC_UNROLL
          for (int t = 0; t < (y == 5 ? InLastRow : Tiles); ++t) {
            sums[y][t] =
                step_once(sums[y][t], planes[y] + at + t * kBytes, hn::BitCast(kI32, weight));
          }
        };
        at = opaque(at);  // Or GCC keeps an address for each tile, and runs out of registers.
        const I16 top = along_row(taps, column_bytes, 0);
        add(0, top);
        const I16 bottom = along_row(taps, column_bytes, 2);
        add(5, bottom);
        const I16 middle = along_row(taps, column_bytes, 1);
        const auto ones = evaluate_at<1>(top, middle, bottom);
        add(1, ones[0]);
        add(2, ones[1]);
        const auto twos = evaluate_at<2>(top, middle, bottom);
        add(3, twos[0]);
        add(4, twos[1]);
        ahead.step();
      }
      vector += vector_bytes;
    } while (taps != taps_ + column_bytes);
    next_taps = ahead;
    QATC_UNROLL
    for (int y = 0; y < 6; ++y) {
      const I32 factor = hn::Set(kI32, kPointFactors[Column] * kPointFactors[y]);
      QATC_UNROLL
      for (int t = 0; t < Tiles; ++t) {
        products_[((first + t) * kMostCoefficients + 6 * Column + y) * vectors_] =
            hn::Mul(finished(sums[y][t]), factor);
      }
    }
  }

  /// The transform along one row of the taps, at this column's point.
  static HWY_INLINE I16 along_row(const std::byte* taps, int64_t column_bytes, int row) {
    const auto tap = [&](int column) HWY_ATTR {
      return load_taps(taps + column * column_bytes + row * kBytes / 2);
    };
    if constexpr (Column == 0 || Column == 5) {
      return tap(Column == 0 ? 0 : 2);
    } else {
      // By Horner's rule, which takes no shift: those compete with the multiplications.
      const auto step = [](I16 higher, I16 lower) HWY_ATTR {
        if constexpr (Column > 2) higher = twice(higher);
        return Column % 2 == 1 ? hn::Add(lower, higher) : hn::Sub(lower, higher);
      };
      return step(step(tap(2), tap(1)), tap(0));
    }
  }

  const WinogradArgs& args_;
  const std::byte* taps_;
  I32* products_;
  int64_t vectors_;
};

/// One block of channels, a vector at a time.
template <int... Columns>
HWY_NOINLINE void multiply_block_in_registers(const WinogradArgs& args, int64_t channel,
                                              int64_t vectors) {
  const int64_t vector_bytes = kLanes * 9 * args.channels;
  const int64_t words = args.channels / 2;
  for (int64_t v = 0; v < vectors; ++v) {
    const std::byte* taps = args.weights + channel * 9 * args.channels + v * vector_bytes;
    Prefetcher next_taps(taps + vector_bytes, vector_bytes,
                         6 * words * ceil_div(args.tile_count, 4));
    I32* products = reinterpret_cast<I32*>(args.products) + v;
    (ColumnProduct<Columns>(args, taps, products, vectors).multiply(next_taps), ...);
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
