// The products of F(4,3) with weights that are transformed online, for AVX-512 with VNNI. Its 32
// registers hold the sums of one column of coefficients for four tiles, which is all of a 7x7 map.
// So a transformed weight is used where it is made, and never stored.
#pragma once

#include "runtime/kernels/simd/winograd_input.h"
#include "runtime/kernels/simd/winograd_online.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

HWY_INLINE I16 twice(I16 x) { return hn::Add(x, x); }

/// The taps of two words share a vector of int16. A mask or a shift then widens them, where a
/// shuffle across the vector would take a multiplier's port.
enum class Byte : uint8_t { Low, High };

/// One column of coefficients, for one vector of channels.
template <int Column>
class ColumnProduct {
 public:
  /// `taps` is one vector's part of WinogradArgs::weights. The tiles' products are
  /// `kMostCoefficients * vectors` apart.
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
  /// Where each column of the taps has the present two words.
  using Taps = const std::byte* [3];
  using Planes = const std::byte* [6];

  /// The first `InLastRow` of the tiles need the last coefficient.
  template <int Tiles, int InLastRow>
  HWY_NOINLINE void run(int64_t first, Prefetcher& next_taps) const {
    const int64_t column_bytes = 3 * kLanes * args_.channels;
    const int64_t vector_bytes = PlaneLayout(args_).vector_bytes();
    Planes planes;
    I32 sums[6][Tiles];
    QATC_UNROLL
    for (int y = 0; y < 6; ++y) {
      planes[y] = args_.coefficients + (6 * Column + y) * args_.plane_bytes + first * kBytes;
      QATC_UNROLL
      for (I32& sum : sums[y]) sum = hn::Zero(kI32);
    }
    Prefetcher ahead = next_taps;
    Taps taps = {taps_, taps_ + column_bytes, taps_ + 2 * column_bytes};
    const int64_t end = args_.channels / kShorts * vector_bytes;
    int64_t at = 0;
    do {
      // The addresses are opaque, or GCC keeps one for each operand and runs out of registers.
      at = opaque(at);
      add_word<Byte::Low, InLastRow>(sums, planes, at, taps);
      ahead.step();
      add_word<Byte::High, InLastRow>(sums, planes, at + 4, taps);
      ahead.step();
      QATC_UNROLL
      for (int x = 0; x < 3; ++x)
        if (reads(x)) taps[x] = opaque(taps[x] + 3 * kBytes);
      at += 8;
      at += at % kBytes == 0 ? vector_bytes - kBytes : 0;
    } while (at != end);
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

  static constexpr bool reads(int column_of_taps) {
    return Column % 5 != 0 || column_of_taps == (Column == 0 ? 0 : 2);
  }

  template <Byte Word, int InLastRow, int Tiles>
  static HWY_INLINE void add_word(I32 (&sums)[6][Tiles], const Planes& planes, int64_t at,
                                  const Taps& taps) {
    const auto add = [&](int y, I16 weight) HWY_ATTR {
      QATC_UNROLL
      for (int t = 0; t < (y == 5 ? InLastRow : Tiles); ++t)
        sums[y][t] = step_once(sums[y][t], planes[y] + at + t * kBytes, hn::BitCast(kI32, weight));
    };
    const I16 top = along_row<Word>(taps, 0);
    const I16 bottom = along_row<Word>(taps, 2);
    const I16 middle = along_row<Word>(taps, 1);
    add(0, top);
    add(5, bottom);
    const auto ones = evaluate_at<1>(top, middle, bottom);
    add(1, ones[0]);
    add(2, ones[1]);
    const auto twos = evaluate_at<2>(top, middle, bottom);
    add(3, twos[0]);
    add(4, twos[1]);
  }

  /// The transform along one row of the taps, at this column's point.
  template <Byte Word>
  static HWY_INLINE I16 along_row(const Taps& taps, int row) {
    const auto tap = [&](int x) HWY_ATTR {
      const I16 both = hn::BitCast(kI16, load_words(taps[x] + row * kBytes));
      return Word == Byte::High ? hn::ShiftRight<8>(both) : hn::And(both, hn::Set(kI16, 0xFF));
    };
    // By Horner's rule, which takes no shift: those compete with the multiplications.
    const auto step = [](I16 higher, I16 lower) HWY_ATTR {
      if constexpr (Column > 2) higher = twice(higher);
      return Column % 2 == 1 ? hn::Add(lower, higher) : hn::Sub(lower, higher);
    };
    const I16 value =
        Column % 5 == 0 ? tap(Column == 0 ? 0 : 2) : step(step(tap(2), tap(1)), tap(0));
    constexpr int16_t kValueOfOnes[6] = {1, 3, 1, 7, 3, 1};
    return Word == Byte::High ? value
                              : hn::Sub(value, hn::Set(kI16, kLowTapOffset * kValueOfOnes[Column]));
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
