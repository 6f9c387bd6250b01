// Products of int16 with fewer multiplications, for CPUs whose adders would otherwise be idle.
// For two words of a pixel and the two words of weights that meet them,
//   a0 * w0 + a1 * w1 = (a0 + w1) * (a1 + w0) - a0 * a1 - w0 * w1     (Winograd, 1968)
// Each of the last two terms depends on one side alone. The sums start with those corrections.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

constexpr bool kCanPair = kLanes == kPairedGroup;

/// Whether two vector adders stand beside the two multipliers, as in AMD's Zen 4 and 5. Intel's
/// cores do both on the same two ports.
inline bool has_spare_adders() {
#ifdef QATC_AVX512_VNNI
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

HWY_INLINE I32 add_shorts(I32 a, I32 b) {
  return hn::BitCast(kI32, hn::Add(hn::BitCast(kI16, a), hn::BitCast(kI16, b)));
}

/// Adds the products of one group of words. Every pair goes with one plain word: two additions to
/// two multiplications keep all four units busy.
template <int Rows, int Vectors>
HWY_INLINE void accumulate_paired(I32 (&sums)[Rows][Vectors], DensePixels pixels,
                                  const std::byte* weights, Prefetcher& ahead) {
  constexpr int64_t kHalf = kPairedGroup / 2;
  constexpr int64_t kWordBytes = Vectors * kBytes;
  QATC_UNROLL
  for (int64_t first = 0; first < kPairsInGroup; ++first) {
    const int64_t plain = first + (first + kPairsInGroup < kHalf ? 1 : 2) * kPairsInGroup;
    const int64_t words[3] = {plain, first, first + kHalf};
    I32 w[3][Vectors];
    QATC_UNROLL
    for (int i = 0; i < 3 * Vectors; ++i)
      w[i / Vectors][i % Vectors] = load_words(weights + words[i / Vectors] * kWordBytes + i % Vectors * kBytes);
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      I32 a[3];
      QATC_UNROLL
      for (int i = 0; i < 3; ++i) a[i] = broadcast_word(pixels[r] + 4 * words[i]);
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = finished(Shorts::step(Shorts::step(sums[r][v], a[0], w[0][v]), add_shorts(a[1], w[2][v]), add_shorts(a[2], w[1][v])));
      }
    }
    ahead.step<2 * Vectors>();
  }
  accumulate<Shorts>(sums, pixels, 4 * (kPairedGroup - 1), weights + (kPairedGroup - 1) * kWordBytes);
}

/// The corrections of `Count` pixels, gathered from one group of words of two pixels at a time.
template <int Count>
class PairCorrections {
 public:
  HWY_INLINE PairCorrections() {
    QATC_UNROLL
    for (I32& sum : sums_) sum = hn::Zero(kI32);
  }

  /// For the pixels `even` and `even + 1`.
  HWY_INLINE void add(int even, I32 first, I32 second) {
    sums_[even / 2] = Shorts::step(sums_[even / 2], hn::ConcatLowerLower(kI32, second, first),
                                   hn::ConcatUpperUpper(kI32, second, first));
  }

  /// Writes whole vectors.
  HWY_INLINE void store(int32_t* out) const {
    const auto is_paired = hn::Lt(hn::And(hn::Iota(kI32, 0), hn::Set(kI32, kPairedGroup / 2 - 1)), hn::Set(kI32, kPairsInGroup));
    QATC_UNROLL
    for (int first = 0; first < Count; first += kLanes)
      hn::StoreU(hn::Neg(totals<kPairedGroup / 2>(first / 2, is_paired)), kI32, out + first);
  }

 private:
  /// Adds neighbouring lanes until `Vectors` of the sums have become one.
  template <int Vectors, class Mask>
  HWY_INLINE I32 totals(int first, Mask is_paired) const {
    if (first >= Count / 2) return hn::Zero(kI32);
    if constexpr (Vectors == 1) {
      return hn::IfThenElseZero(is_paired, sums_[first]);
    } else {
      const I32 lower = totals<Vectors / 2>(first, is_paired);
      const I32 upper = totals<Vectors / 2>(first + Vectors / 2, is_paired);
      return hn::Add(hn::ConcatEven(kI32, upper, lower), hn::ConcatOdd(kI32, upper, lower));
    }
  }

  I32 sums_[Count / 2];
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
