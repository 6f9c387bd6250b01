// The middle of a Winograd convolution: for each coefficient, a product of tiles and weights.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The products of one coefficient of some tiles with one block of channels.
template <int Vectors, bool Paired>
struct WinogradProduct {
  static constexpr int64_t kWordBytes = Vectors * kBytes;
  /// For each four words. With them, a few runs of tiles fetch every line of the next weights.
  static constexpr int kPrefetches = kWordBytes > kCacheLine ? Vectors : 2;
  /// A small register tile has little work for each word, so its loop takes a whole vector of them.
  static constexpr int64_t kTurnBytes = kHas32Registers ? 16 : kBytes;

  const std::byte* plane;
  int64_t plane_bytes;
  int64_t vector_bytes;  ///< In a plane, from one vector of a tile's inputs to the next.
  const std::byte* weights;
  int64_t words;
  const int32_t* corrections;
  I32* products;
  int64_t coefficients;  ///< Of a tile.
  int64_t end_tile;
  Prefetcher prefetcher{nullptr, 0, 1};

  template <int Rows>
  HWY_INLINE void run(int64_t first) {
    if constexpr (kHas32Registers) {
      multiply_apart<Rows>(first);
    } else {
      multiply<Rows>(first);
    }
  }

  /// A large tile needs every register for itself.
  template <int Rows>
  HWY_NOINLINE void multiply_apart(int64_t first) {
    multiply<Rows>(first);
  }

  template <int Rows>
  HWY_INLINE void multiply(int64_t first) {
    I32 sums[Rows][Vectors];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Paired ? hn::Add(broadcast_word(corrections + (first + r) * coefficients),
                                      load_words(weights + v * kBytes))
                            : hn::Zero(kI32);
      }
    }
    const std::byte* inputs = plane + first * kBytes;
    const int64_t to_next_run =
        first + Rows < end_tile ? Rows * kBytes : plane_bytes - first * kBytes;
    Prefetcher ahead = prefetcher;
    const std::byte* w = weights + kWordBytes;
    const std::byte* const end = w + words * kWordBytes;
    uint64_t within = 0;  // Bytes into the present vector of inputs.
    do {
      if constexpr (!kHas32Registers) {
        // A run's inputs are a few lines here and there, which the CPU does not foresee.
        QATC_UNROLL
        for (int64_t at = kBytes; at <= Rows * kBytes; at += kCacheLine)
          prefetch(inputs, to_next_run + at);
      }
      QATC_UNROLL
      for (int64_t at = 0; at < kTurnBytes; at += 16) {
        if (at > 0 && w == end) break;
        add_four_words(sums, inputs + at, w);
        ahead.step<kPrefetches>();
        w += 4 * kWordBytes;
      }
      within = (within + kTurnBytes) % kBytes;
      inputs += kTurnBytes + (kTurnBytes == kBytes || within == 0 ? vector_bytes - kBytes : 0);
    } while (w != end);
    prefetcher = ahead;
    I32* to = products + first * coefficients * Vectors;
    const int64_t step = coefficients * Vectors;
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r, to += step) {
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) to[v] = finished(sums[r][v]);
    }
  }

  template <int Rows>
  static HWY_INLINE void add_four_words(I32 (&sums)[Rows][Vectors], const std::byte* inputs,
                                        const std::byte* w) {
    const std::byte* tiles[Rows];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) tiles[r] = inputs + r * kBytes;
    if constexpr (Paired) {
      accumulate_paired(sums, tiles, 0, w);
    } else {
      QATC_UNROLL
      for (int word = 0; word < 4; ++word)
        accumulate<Shorts>(sums, tiles, 4 * word, w + word * kWordBytes);
    }
  }
};

template <int Vectors, bool Paired>
HWY_NOINLINE void multiply_block(const WinogradArgs& args, int64_t channel) {
  using Product = WinogradProduct<Vectors, Paired>;
  // Pairing needs the registers of one row for its sums of inputs and weights.
  constexpr int kRows =
      Paired && Vectors >= kBlockVectors - 1 ? most_rows(Vectors) - 1 : most_rows(Vectors);
  constexpr int64_t kLookAhead = 8 << 10;
  const int64_t side = args.m + 2;
  const int64_t words = winograd_words(args.channels);
  const int64_t weight_bytes = (words + 1) * Product::kWordBytes;
  Product product{.plane = args.coefficients,
                  .plane_bytes = args.plane_bytes,
                  .vector_bytes = args.tile_count * kBytes,
                  .weights = args.weights + channel * side * side * (words + 1) * 4,
                  .words = words,
                  .corrections = args.corrections,
                  .products = reinterpret_cast<I32*>(args.products),
                  .coefficients = side * side};
  const auto multiply = [&](Pair tiles, int64_t coefficients) HWY_ATTR {
    const auto [first, end] = tiles;
    const int64_t steps = ceil_div(end - first, kRows) * words / 4 * Product::kPrefetches;
    Prefetcher ahead = Prefetcher(product.weights, weight_bytes, std::max<int64_t>(steps, 1))
                           .skip(std::max(weight_bytes, kLookAhead));
    product.end_tile = end;
    for (int64_t i = 0; i < coefficients; ++i, ahead = ahead.skip(weight_bytes)) {
      product.prefetcher = ahead;
      for_each_run<kRows>(end - first, product, first);
      product.plane += product.plane_bytes;
      product.weights += weight_bytes;
      product.corrections += 1;
      product.products += Vectors;
    }
  };
  const bool overhangs = args.tiles_with(true, true) != Pair{0, args.tile_count};
  for (int64_t part = 0; part < (overhangs ? 2 * side : 1); ++part) {
    // A column's coefficients are one part, but for that of its last row.
    const bool in_last_row = part % 2 == 1;
    multiply(args.tiles_with(in_last_row, part / 2 + 1 == side),
             !overhangs ? side * side : (in_last_row ? 1 : side - 1));
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
