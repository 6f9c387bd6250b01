// Products of int16 that trade multiplications for additions, by Winograd's inner product (1968):
//   a0 * w0 + a2 * w2 = (a0 + w2) * (a2 + w0) - a0 * a2 - w0 * w2
// The last two terms are the *corrections*. Each depends on one side alone, so it is computed once
// and not for each product. A pair is a word and the next but one.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The pairs among eight words; see `starts_pair`. VNNI accumulates as it multiplies, so three
/// pairs balance its multipliers and adders. On AVX2, pairing adds no instruction.
#if defined(QATC_VNNI) && HWY_TARGET <= HWY_AVX3
constexpr int kWordPairs = 3;
#elif HWY_TARGET == HWY_AVX2 && !defined(QATC_VNNI)
constexpr int kWordPairs = 4;
#else
constexpr int kWordPairs = 0;
#endif
constexpr bool kCanPair = kWordPairs > 0;

/// AMD's cores have more vector adders than multipliers. On Intel's, pairing frees no port.
inline bool has_spare_adders() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

inline bool halves_vectors() {
#if HWY_ARCH_X86
  return kLanes == 16 && __builtin_cpu_is("znver4") != 0;
#else
  return false;
#endif
}

/// The most pixels of a tile. A pair needs registers for its sums of inputs and weights.
constexpr int most_paired_rows(int vectors) { return kHas32Registers ? 8 : 8 / vectors; }

HWY_INLINE I32 add_shorts(I32 a, I32 b) {
  return hn::BitCast(kI32, hn::Add(hn::BitCast(kI16, a), hn::BitCast(kI16, b)));
}

/// Adds the pair of `Word` and the next but one. A `PlainWord` goes between the steps of each
/// pixel, so that the adders and the multipliers work side by side.
template <int Word, int PlainWord = 0, int Rows, int Vectors>
HWY_INLINE void accumulate_pair(I32 (&sums)[Rows][Vectors], const std::byte* const (&pixels)[Rows],
                                const std::byte* weights) {
  I32 front[Vectors];
  I32 back[Vectors];
  I32 plain[Vectors];
  QATC_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    front[v] = load_words(weights + (Word * Vectors + v) * kBytes);
    back[v] = load_words(weights + ((Word + 2) * Vectors + v) * kBytes);
    if (PlainWord != 0)
      plain[v] = finished(load_words(weights + (PlainWord * Vectors + v) * kBytes));
  }
  QATC_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const I32 first = broadcast_word(pixels[r] + 4 * Word);
    const I32 second = broadcast_word(pixels[r] + 4 * (Word + 2));
    I32 left[Vectors];
    I32 right[Vectors];
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      left[v] = add_shorts(first, back[v]);
      right[v] = add_shorts(second, front[v]);
    }
    if (PlainWord != 0) step_row<Shorts>(sums[r], broadcast_word(pixels[r] + 4 * PlainWord), plain);
    step_all<Shorts>(sums[r], left, right);
  }
}

/// Adds four or eight words, less their corrections. The caller starts `sums` with those, and sees
/// to it that no sum of an input and a weight leaves int16.
template <int Words, int Rows, int Vectors>
HWY_INLINE void accumulate_paired(I32 (&sums)[Rows][Vectors],
                                  const std::byte* const (&pixels)[Rows],
                                  const std::byte* weights) {
  constexpr bool kHasPlainWords = Words == 8 && kWordPairs == 3;
  accumulate_pair<0, kHasPlainWords ? 5 : 0>(sums, pixels, weights);
  accumulate_pair<1, kHasPlainWords ? 7 : 0>(sums, pixels, weights);
  if constexpr (Words == 8) accumulate_pair<4>(sums, pixels, weights);
  if constexpr (Words == 8 && !kHasPlainWords) accumulate_pair<5>(sums, pixels, weights);
}

/// The corrections of the inputs of `Count` products.
template <int Count>
class InputCorrections {
 public:
  HWY_INLINE InputCorrections() {
    QATC_UNROLL
    for (I32& sum : sums_) sum = hn::Zero(kI32);
  }

  /// Adds a vector of inputs of product `2 * index`, and one of the next product.
  HWY_INLINE void add(int index, I16 even, I16 odd) {
    const I32 x = hn::BitCast(kI32, even);
    const I32 y = hn::BitCast(kI32, odd);
    I32& sum = sums_[index];
    sum = Shorts::step(sum, hn::InterleaveLower(kI32, x, y), hn::InterleaveUpper(kI32, x, y));
  }

  HWY_INLINE void store(int32_t* out) const {
    constexpr hn::Repartition<int64_t, decltype(kI32)> kI64;
    QATC_UNROLL
    for (int i = 0; i < Count; i += 4) {
      const auto front = hn::BitCast(kI64, sums_[i / 2]);
      const auto back = hn::BitCast(kI64, sums_[std::min(i + 2, Count - 1) / 2]);
      const I32 first = hn::BitCast(kI32, hn::InterleaveLower(kI64, front, back));
      I32 second = hn::BitCast(kI32, hn::InterleaveUpper(kI64, front, back));
      if constexpr (kWordPairs == 3) second = hn::OddEvenBlocks(hn::Zero(kI32), second);
      store_some(add_blocks(kI32, hn::Add(first, second)), hn::FixedTag<int32_t, 4>(), out + i,
                 Count - i);
    }
  }

 private:
  /// The sum of a vector's 128-bit blocks.
  template <class D>
  static HWY_INLINE hn::Vec128<int32_t> add_blocks(D /*tag*/, hn::Vec<D> x) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      return x;
    } else {
      const hn::Half<D> half;
      return add_blocks(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
    }
  }

  /// For two products each. A 128-bit block has the first pair of both, and then the second.
  I32 sums_[(Count + 1) / 2];
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
