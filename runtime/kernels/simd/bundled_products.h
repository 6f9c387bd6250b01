// The products of words that share their widening to int32; see runtime/kernels/bundles.h.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

static_assert(!kIsAvx2OrOlder || kBlock <= kMostBundledChannels);

/// The pairs of a bundle take the registers of the plain tile's sixth row.
struct BundledBytes {
  static constexpr int kMostRows = 5;
};

template <class Mac>
constexpr bool kIsPairSafe =
    std::is_same_v<Mac, PairSafeBytes> || std::is_same_v<Mac, BundledBytes>;

/// The products of each two bytes, added in int16. The assembly fixes the order of the steps, and
/// keeps weights that are given by address out of the registers, of which none is to spare.
HWY_INLINE I16 pair_products(I32 a, I32 w) {
#if HWY_TARGET == HWY_AVX2
  I16 pairs;
  asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs.raw) : "x"(a.raw), "x"(w.raw));
  return pairs;
#else
  return hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, a), hn::BitCast(kI8, w));
#endif
}

HWY_INLINE I16 pair_products(I32 a, const std::byte* w) {
#if HWY_TARGET == HWY_AVX2
  I16 pairs;
  asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs.raw) : "x"(a.raw), "m"(*as<__m256i_u>(w)));
  return pairs;
#else
  return pair_products(a, load_words(w));
#endif
}

/// As add_now, and into the same register: given the choice, GCC moves every sum of this tile.
HWY_INLINE I16 add_in_place(I16 sum, I16 pairs) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vpaddw %1, %0, %0" : "+x"(sum.raw) : "x"(pairs.raw));
  return sum;
#else
  return hn::Add(sum, pairs);
#endif
}

HWY_INLINE I32 add_in_place(I32 sum, I32 widened) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vpaddd %1, %0, %0" : "+x"(sum.raw) : "x"(widened.raw));
  return sum;
#else
  return hn::Add(sum, widened);
#endif
}

/// Adds `Words` words of each pixel, which are at `offsets`, times those of a block.
template <int Words, int Rows, int Vectors>
HWY_INLINE void accumulate_bundle(I32 (&sums)[Rows][Vectors],
                                  const std::byte* const (&pixels)[Rows], const uint16_t* offsets,
                                  const std::byte* weights) {
  // Loading is the limit, and there is one register to spare.
  const I32 first_weights = load_words(weights);
  int64_t places[Words];
  QATC_UNROLL
  for (int word = 0; word < Words; ++word) places[word] = offsets[word];
  QATC_UNROLL
  for (int r = 0; r < Rows; ++r) {
    I16 pairs[Vectors];
    QATC_UNROLL
    for (int word = 0; word < Words; ++word) {
      const I32 a = broadcast_word(pixels[r] + places[word]);
      I16 next[Vectors];
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int at = word * Vectors + v;
        next[v] =
            at == 0 ? pair_products(a, first_weights) : pair_products(a, weights + at * kBytes);
      }
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v)
        pairs[v] = word == 0 ? next[v] : add_in_place(pairs[v], next[v]);
    }
    I32 widened[Vectors];
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v)
      widened[v] = finished(hn::WidenMulPairwiseAdd(kI32, pairs[v], hn::Set(kI16, 1)));
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = add_in_place(sums[r][v], widened[v]);
  }
}

/// The same for a long bundle. Here the pairs have the registers, and the sums are in memory, so
/// that each vector of weights is loaded once.
template <int Words, int Vectors, int Rows>
HWY_INLINE void accumulate_long_bundle(int32_t* sums, const std::byte* const (&pixels)[Rows],
                                       const uint16_t* offsets, const std::byte* weights) {
  I16 pairs[Rows][Vectors];
  QATC_UNROLL
  for (int word = 0; word < Words; ++word) {
    const int64_t place = offsets[word];
    I32 w[Vectors];
    QATC_UNROLL
    for (int v = 0; v < Vectors; ++v) w[v] = load_words(weights + (word * Vectors + v) * kBytes);
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const I32 a = broadcast_word(pixels[r] + place);
      I16 next[Vectors];
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) next[v] = pair_products(a, w[v]);
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v)
        pairs[r][v] = in_turn(word == 0 ? next[v] : add_in_place(pairs[r][v], next[v]));
    }
  }
  QATC_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i, sums += kLanes) {
    const I32 widened =
        hn::WidenMulPairwiseAdd(kI32, pairs[i / Vectors][i % Vectors], hn::Set(kI16, 1));
    hn::Store(hn::Add(widened, hn::Load(kI32, sums)), kI32, sums);
  }
}

/// Adds the long bundles whose offsets are in [`offsets`, `end`), and moves past them.
template <int Words, int Rows, int Vectors>
HWY_INLINE void accumulate_long_bundles(I32 (&sums)[Rows][Vectors],
                                        const std::byte* const (&pixels)[Rows],
                                        const uint16_t*& offsets, const uint16_t* end,
                                        const std::byte*& weights, Prefetcher& ahead) {
  if (offsets == end) return;
  alignas(kBytes) int32_t kept[Rows * Vectors * kLanes];
  QATC_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    hn::Store(sums[i / Vectors][i % Vectors], kI32, kept + i * kLanes);
  for (; offsets != end; offsets += Words, weights += Words * Vectors * kBytes) {
    accumulate_long_bundle<Words, Vectors>(opaque(&kept[0]), pixels, offsets, weights);
    ahead.step<Words>();
  }
  QATC_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    sums[i / Vectors][i % Vectors] = hn::Load(kI32, kept + i * kLanes);
}

/// Adds the bundles of `Words` words whose offsets are in [`offsets`, `end`), and moves past them.
template <int Words, int Rows, int Vectors>
HWY_INLINE void accumulate_bundles(I32 (&sums)[Rows][Vectors],
                                   const std::byte* const (&pixels)[Rows], const uint16_t*& offsets,
                                   const uint16_t* end, const std::byte*& weights,
                                   Prefetcher& ahead) {
  for (; offsets != end; offsets += Words, weights += Words * Vectors * kBytes) {
    accumulate_bundle<Words>(sums, pixels, offsets, weights);
    ahead.step<Words>();
  }
}

/// Adds one span of `words` words, whose entry in the index is `entry`.
template <bool MayHaveLongBundles, int Rows, int Vectors>
HWY_INLINE void accumulate_span(I32 (&sums)[Rows][Vectors], const std::byte* const (&pixels)[Rows],
                                const uint16_t* entry, int64_t words, const std::byte* weights,
                                Prefetcher& ahead) {
  const uint16_t* offsets = entry + kBundleHeader;
  const auto end_of = [&](int kind) { return offsets + kBundleSizes[kind] * entry[kind]; };
  if constexpr (MayHaveLongBundles)
    accumulate_long_bundles<kBundleSizes[0]>(sums, pixels, offsets, end_of(0), weights, ahead);
  accumulate_bundles<kBundleSizes[1]>(sums, pixels, offsets, end_of(1), weights, ahead);
  accumulate_bundles<kBundleSizes[2]>(sums, pixels, offsets, end_of(2), weights, ahead);
  accumulate_bundles<1>(sums, pixels, offsets, entry + kBundleHeader + words, weights, ahead);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
