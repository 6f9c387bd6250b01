// The products of F(4,3) with weights that are transformed online, a chunk at a time, while it is
// in the first-level cache. Transformed weights are eight times as large as the taps. With few
// tiles, making them again takes less time than reading them from memory.
#pragma once

#include "runtime/kernels/simd/winograd_planes.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The transform evaluates three taps as a polynomial at 0, 1, -1, 2, -2 and infinity. These are
/// the pairs of points that share work, by their places in that list. `Points` is one of them.
constexpr int kPointPairs[3][2] = {{0, 5}, {1, 2}, {3, 4}};

/// The factor of each row of the weight transform. It is applied to the sums, which are far fewer.
constexpr int32_t kPointFactors[6] = {6, -1, -1, 1, 1, 6};

/// One tap of one word of a vector of channels.
HWY_INLINE I16 load_taps(const std::byte* from) {
  return hn::PromoteTo(kI16, hn::LoadU(hn::Rebind<int8_t, decltype(kI16)>(), as<int8_t>(from)));
}

template <int Points>
HWY_INLINE std::array<I16, 2> evaluate_at(I16 first, I16 middle, I16 last) {
  if constexpr (Points == 0) return {first, last};
  const I16 even = hn::Add(first, Points == 1 ? last : hn::ShiftLeft<2>(last));
  const I16 odd = Points == 1 ? middle : hn::Add(middle, middle);
  return {hn::Add(even, odd), hn::Sub(even, odd)};
}

/// Makes the twelve coefficients of two columns, from `vectors` vectors of each tap.
template <int Points>
HWY_NOINLINE void transform_taps(const std::byte* taps, int64_t vectors, I16* to) {
  for (int64_t v = 0; v < vectors; ++v, taps += 9 * kBytes / 2, to += 12) {
    const auto tap = [&](int index) HWY_ATTR { return load_taps(taps + index * kBytes / 2); };
    std::array<I16, 2> rows[3];
    QATC_UNROLL
    for (int y = 0; y < 3; ++y)
      rows[y] = evaluate_at<Points>(tap(3 * y), tap(3 * y + 1), tap(3 * y + 2));
    QATC_UNROLL
    for (int x = 0; x < 2; ++x) {
      const auto ones = evaluate_at<1>(rows[0][x], rows[1][x], rows[2][x]);
      const auto twos = evaluate_at<2>(rows[0][x], rows[1][x], rows[2][x]);
      const I16 column[6] = {rows[0][x], ones[0], ones[1], twos[0], twos[1], rows[2][x]};
      QATC_UNROLL
      for (int y = 0; y < 6; ++y) to[6 * x + y] = column[y];
    }
  }
}

/// Adds the products of a chunk of the inputs to the sums of some coefficients of one column.
template <int Vectors>
struct ChunkProduct {
  static constexpr int kMostRows = 4;
  static constexpr int64_t kInputVectors = kOnlineWords / kLanes;

  const WinogradArgs& args;
  Prefetcher& next_taps;
  const std::byte* plane;
  const I16* weights;  ///< [word][vector][12 coefficients]
  I32* products;
  int64_t coefficients;

  template <int Rows>
  HWY_NOINLINE void run(int64_t first) const {
    const ChunkProduct own = *this;  // No store can be thought to change this copy.
    const PlaneLayout layout(args);
    const int64_t plane_bytes = args.plane_bytes;
    Prefetcher ahead = next_taps;
    for (int64_t i = 0; i < own.coefficients; ++i) {
      I32* const totals = own.products + (first * 36 + i) * Vectors;
      I32 sums[Rows][Vectors];
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r) {
        QATC_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] = totals[r * 36 * Vectors + v];
      }
      const std::byte* inputs = own.plane + i * plane_bytes + first * layout.tile_bytes();
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r)
        prefetch(inputs, r * layout.tile_bytes() + kInputVectors * layout.vector_bytes());
      QATC_KEEP_LOOP
      for (int64_t vector = 0; vector < kInputVectors; ++vector, inputs += layout.vector_bytes()) {
        ahead.step();
        add_vector(sums, inputs, layout.tile_bytes(),
                   own.weights + vector * kLanes * Vectors * 12 + i);
      }
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r) {
        QATC_UNROLL
        for (int v = 0; v < Vectors; ++v) totals[r * 36 * Vectors + v] = finished(sums[r][v]);
      }
    }
    next_taps = ahead;
  }

  /// Adds the words of one vector of inputs of each tile.
  template <int Rows>
  static HWY_INLINE void add_vector(I32 (&sums)[Rows][Vectors], const std::byte* inputs,
                                    int64_t tile_bytes, const I16* w) {
    QATC_UNROLL
    for (int64_t word = 0; word < kLanes; ++word, w += Vectors * 12) {
      QATC_UNROLL
      for (int r = 0; r < Rows; ++r) {
        I32 weights[Vectors];
        QATC_UNROLL
        for (int v = 0; v < Vectors; ++v) weights[v] = hn::BitCast(kI32, w[12 * v]);
        step_row<Shorts>(sums[r], broadcast_word(inputs + r * tile_bytes + 4 * word), weights);
      }
    }
  }
};

/// Adds the products of two columns of coefficients to `args.products`.
template <int Vectors, int Points>
HWY_NOINLINE void multiply_columns(const WinogradArgs& args, const std::byte* taps,
                                   Prefetcher& next_taps) {
  using Chunk = ChunkProduct<Vectors>;
  constexpr int64_t kTapBytes = 9 * 2 * Vectors * kLanes;  // Of one word.
  auto* const weights = reinterpret_cast<I16*>(args.online_weights);
  for (int64_t word = 0; word < args.channels / 2; word += kOnlineWords) {
    transform_taps<Points>(taps + word * kTapBytes, kOnlineWords * Vectors, weights);
    const std::byte* inputs = args.coefficients + word / kLanes * PlaneLayout(args).vector_bytes();
    QATC_UNROLL
    for (int part = 0; part < 4; ++part) {
      // A column's coefficients are one part, but for that of its last row.
      const bool in_last_row = part % 2 == 1;
      const int column = kPointPairs[Points][part / 2];
      const int row = in_last_row ? 5 : 0;
      const Chunk chunk{
          .args = args,
          .next_taps = next_taps,
          .plane = inputs + (6 * column + row) * args.plane_bytes,
          .weights = weights + part / 2 * 6 + row,
          .products = reinterpret_cast<I32*>(args.products) + (6 * column + row) * Vectors,
          .coefficients = in_last_row ? 1 : 5};
      const auto [first, end] = args.tiles_with(in_last_row, column == 5);
      for_each_run<Chunk::kMostRows>(end - first, chunk, first);
    }
  }
}

template <int Vectors>
HWY_NOINLINE void multiply_block_online(const WinogradArgs& args, int64_t channel) {
  const int64_t block_bytes = kBlock * 9 * args.channels;
  const std::byte* taps = args.weights + channel * 9 * args.channels;
  const int64_t runs = ceil_div(args.tile_count, ChunkProduct<Vectors>::kMostRows);
  Prefetcher next_taps =
      Prefetcher(taps, block_bytes, 36 * runs * args.channels / (2 * kLanes)).skip(block_bytes);
  auto* const products = reinterpret_cast<I32*>(args.products);
  std::memset(args.products, 0, args.tile_count * 36 * Vectors * kBytes);
  multiply_columns<Vectors, 0>(args, taps, next_taps);
  multiply_columns<Vectors, 1>(args, taps, next_taps);
  multiply_columns<Vectors, 2>(args, taps, next_taps);
  for (int i = 0; i < 36; ++i) {
    const I32 factor = hn::Set(kI32, kPointFactors[i / 6] * kPointFactors[i % 6]);
    for (int64_t t = 0; t < args.tile_count; ++t) {
      for (I32& sum : std::span(products + (t * 36 + i) * Vectors, Vectors))
        sum = hn::Mul(sum, factor);
    }
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
