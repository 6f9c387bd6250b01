// The middle of a Winograd convolution: for each coefficient, a product of tiles and weights.
#pragma once

#include "runtime/kernels/simd/paired_products.h"
#include "runtime/kernels/simd/winograd_planes.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The products of one coefficient after another with one block of channels.
template <int Vectors, bool Paired>
class WinogradProduct {
 public:
  /// Without a dot product, a taller tile leaves none of 16 registers to spare, and GCC spills.
  static constexpr int kRows =
      Paired || kIsAvx2OrOlder ? most_paired_rows(Vectors) : most_rows(Vectors);

  HWY_INLINE WinogradProduct(const WinogradArgs& args, int64_t channel)
      : layout_(args),
        side_(args.m + 2),
        words_(winograd_words(args.channels)),
        plane_bytes_(args.plane_bytes),
        plane_(args.coefficients),
        weights_(args.weights + channel * side_ * side_ * (words_ + 1) * 4),
        corrections_(args.corrections),
        products_(reinterpret_cast<I32*>(args.products)) {}

  /// The weights are fetched in one stream, at an even pace however many tiles a coefficient has.
  HWY_INLINE void multiply(const WinogradArgs& args) {
    constexpr int64_t kLookAhead = 16 << 10;
    int64_t runs = 0;
    for_each_part(args, [&](Pair tiles, int64_t coefficients) {
      runs += coefficients * ceil_div(tiles[1] - tiles[0], kRows);
    });
    const int64_t bytes = weight_bytes() * side_ * side_;
    const int64_t steps = runs * (words_ / kTurnWords) * kPrefetches;
    next_weights_ = Prefetcher(weights_, bytes, steps).skip(std::max(weight_bytes(), kLookAhead));
    for_each_part(args, [&](Pair tiles, int64_t coefficients) { advance(tiles, coefficients); });
  }

  /// Some runs of `Rows` tiles. It is not inlined, so that the registers are its loop's alone.
  template <int Rows>
  HWY_NOINLINE void run(int64_t first, int64_t runs) {
    constexpr int kLines = ceil_div(Rows * kBytes, kCacheLine);  // Of inputs, in one turn.
    const PlaneLayout layout = layout_;
    const std::byte* const weights = weights_;
    const std::byte* const end_of_turns =
        weights + (1 + words_ / kTurnWords * kTurnWords) * kWordBytes;
    const bool has_half_turn = words_ % kTurnWords != 0;
    const std::byte* inputs = plane_ + first * layout.tile_bytes();
    const int32_t* corrections =
        corrections_ + first * kMostCoefficients + correction_place(coefficient_, side_);
    I32* to = products_ + first * kMostCoefficients * Vectors;
    Prefetcher next_weights = next_weights_;
    Prefetcher next_inputs =
        Prefetcher(inputs, Rows * kBytes, kLines).skip(Rows * layout.tile_bytes());
    do {
      I32 sums[Rows][Vectors];
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r, corrections += kMostCoefficients) {
        QATC_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = Paired
                           ? hn::Sub(load_words(weights + v * kBytes), broadcast_word(corrections))
                           : hn::Zero(kI32);
        }
      }
      const std::byte* w = weights + kWordBytes;
      const std::byte* at = inputs;
      uint64_t within = 0;  // Bytes into the present vector of inputs.
      do {
        if constexpr (!kHas32Registers) next_inputs.step<kLines, Cache::First>();
        add_words<kTurnWords>(sums, at, layout.tile_bytes(), w);
        next_weights.step<kPrefetches>();
        w += kTurnWords * kWordBytes;
        within = (within + uint64_t{4} * kTurnWords) % kBytes;
        at += 4 * kTurnWords + (within == 0 ? layout.vector_bytes() - kBytes : 0);
      } while (w != end_of_turns);
      if (kTurnWords > 4 && has_half_turn) add_words<4>(sums, at, layout.tile_bytes(), w);
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r, to += kMostCoefficients * Vectors) {
        QATC_UNROLL
        for (int v = 0; v < Vectors; ++v) to[v] = finished(sums[r][v]);
      }
      inputs += Rows * layout.tile_bytes();
    } while (--runs != 0);
    next_weights_ = next_weights;
  }

 private:
  static constexpr int64_t kWordBytes = Vectors * kBytes;
  /// A small register tile has little work for each word, so its loop takes a whole vector of them.
  /// The pattern of pairs repeats after eight.
  static constexpr int kTurnWords = kHas32Registers ? (Paired ? 8 : 4) : kLanes;
  /// For each turn. With them, the 16 tiles of a 14x14 map fetch every line of the weights, though
  /// some coefficients have only half of the tiles.
  static constexpr int kPrefetches =
      ceil_div(kTurnWords * kWordBytes * (kRows + 2), 16 * kCacheLine);

  /// Those of one coefficient, with their correction.
  HWY_INLINE int64_t weight_bytes() const { return (words_ + 1) * kWordBytes; }

  /// Calls `action(tiles, count)` for each series of coefficients that the same tiles need.
  template <class Action>
  HWY_INLINE void for_each_part(const WinogradArgs& args, const Action& action) const {
    if (args.tiles_with(true, true) == Pair{0, args.tile_count})
      return action({0, args.tile_count}, side_ * side_);
    for (int64_t column = 0; column < side_; ++column) {
      action(args.tiles_with(false, column + 1 == side_), side_ - 1);
      action(args.tiles_with(true, column + 1 == side_), 1);
    }
  }

  /// Multiplies the next `coefficients` of these tiles.
  HWY_NOINLINE void advance(Pair tiles, int64_t coefficients) {
    const auto [first, end] = tiles;
    for (int64_t i = 0; i < coefficients; ++i) {
      for_each_run<kRows>(end - first, *this, first);
      plane_ += plane_bytes_;
      weights_ += weight_bytes();
      ++coefficient_;
      products_ += Vectors;
    }
  }

  template <int Words, int Rows>
  static HWY_INLINE void add_words(I32 (&sums)[Rows][Vectors], const std::byte* inputs,
                                   int64_t tile_bytes, const std::byte* w) {
    const std::byte* tiles[Rows];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) tiles[r] = inputs + r * tile_bytes;
    if constexpr (Paired) {
      accumulate_paired<Words>(sums, tiles, w);
    } else {
      QATC_UNROLL
      for (int word = 0; word < Words; ++word) {
        accumulate<Shorts>(sums, tiles, 4 * word, w + word * kWordBytes);
      }
    }
  }

  PlaneLayout layout_;
  int32_t side_, coefficient_ = 0;
  int64_t words_, plane_bytes_;
  const std::byte* plane_;
  const std::byte* weights_;
  const int32_t* corrections_;
  I32* products_;
  Prefetcher next_weights_{nullptr, 0, 1};
};

template <int Vectors, bool Paired>
HWY_INLINE void multiply_block(const WinogradArgs& args, int64_t channel) {
  WinogradProduct<Vectors, Paired>(args, channel).multiply(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
