// Exact integer Winograd convolution; docs/performance.md derives it. The weight transform is in
// winograd_conv.cc.
#pragma once

#include "runtime/kernels/simd/paired.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

template <int M>
struct Transform;

template <>
struct Transform<2> {
  static constexpr int16_t kFlatGain = 4;  ///< Coefficient (1, 1) of a tile of ones; the rest are 0.

  static HWY_INLINE void input(I16 (&d)[4]) {
    const I16 d1 = d[1];
    d[0] = hn::Sub(d[0], d[2]);
    d[3] = hn::Sub(d1, d[3]);
    d[1] = hn::Add(d1, d[2]);
    d[2] = hn::Sub(d[2], d1);
  }

  static HWY_INLINE void output(const I32 (&m)[4], I32 (&y)[2]) {
    y[0] = hn::Add(hn::Add(m[0], m[1]), m[2]);
    y[1] = hn::Sub(hn::Sub(m[1], m[2]), m[3]);
  }

  /// From 4 * acc to acc.
  static HWY_INLINE I32 unscale(I32 y) { return hn::ShiftRight<2>(y); }
};

template <>
struct Transform<4> {
  static constexpr int16_t kFlatGain = 36;

  static HWY_INLINE void input(I16 (&d)[6]) {
    const I16 even = hn::Sub(d[4], d[2]);
    const I16 odd = hn::Sub(d[3], d[1]);
    const I16 even4 = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
    const I16 odd4 = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
    const I16 odd2 = hn::Add(odd, odd);
    d[0] = hn::Add(hn::ShiftLeft<2>(hn::Sub(d[0], d[2])), even);
    d[5] = hn::Sub(hn::Sub(d[5], d[3]), hn::ShiftLeft<2>(odd));
    d[1] = hn::Add(even4, odd4);
    d[2] = hn::Sub(even4, odd4);
    d[3] = hn::Add(even, odd2);
    d[4] = hn::Sub(even, odd2);
  }

  static HWY_INLINE void output(const I32 (&m)[6], I32 (&y)[4]) {
    const I32 sum12 = hn::Add(m[1], m[2]);
    const I32 difference12 = hn::Sub(m[1], m[2]);
    const I32 sum34 = hn::Add(m[3], m[4]);
    const I32 difference34 = hn::Sub(m[3], m[4]);
    const I32 twice34 = hn::Add(difference34, difference34);
    y[0] = hn::Add(hn::Add(m[0], sum12), sum34);
    y[1] = hn::Add(difference12, twice34);
    y[2] = hn::Add(sum12, hn::ShiftLeft<2>(sum34));
    y[3] = hn::Add(difference12, hn::ShiftLeft<2>(hn::Add(twice34, m[5])));
  }

  /// From 576 * acc mod 2^32 to acc. 9 is odd, so it has an inverse mod 2^32.
  static HWY_INLINE I32 unscale(I32 y) {
    constexpr int32_t kInverseOf9 = 0x38E38E39;
    static_assert(static_cast<uint32_t>(kInverseOf9) * 9U == 1);
    return hn::ShiftRight<6>(hn::Mul(y, hn::Set(kI32, kInverseOf9)));
  }
};

/// The input channels in one vector of coefficients.
constexpr int64_t kShorts = 2 * kLanes;

/// Transforms one vector of channels of a tile.
template <int M, bool Paired>
HWY_INLINE void transform_vector(const uint8_t* const (&pixels)[M + 2][M + 2], int64_t channel,
                                 int64_t count, std::byte* to, int64_t plane_bytes,
                                 PairCorrections<(M + 2) * (M + 2)>& corrections) {
  constexpr int kSide = M + 2;
  I16 rows[kSide][kSide];
  QATC_UNROLL
  for (int i = 0; i < kSide; ++i) {
    QATC_UNROLL
    for (int j = 0; j < kSide; ++j)
      rows[i][j] = hn::PromoteTo(kI16, load_some(kHalfU8, pixels[i][j] + channel, count));
    Transform<M>::input(rows[i]);
  }
  QATC_UNROLL
  for (int j = 0; j < kSide; ++j) {
    I16 column[kSide];
    QATC_UNROLL
    for (int i = 0; i < kSide; ++i) column[i] = rows[i][j];
    Transform<M>::input(column);
    if (j == 1) column[1] = hn::Sub(column[1], hn::Set(kI16, Transform<M>::kFlatGain * kWinogradOffset));
    QATC_UNROLL
    for (int i = 0; i < kSide; ++i, to += plane_bytes) {
      hn::Store(column[i], kI16, as<int16_t>(to));
      if (Paired && i % 2 == 1)
        corrections.add(j * kSide + i - 1, hn::BitCast(kI32, column[i - 1]), hn::BitCast(kI32, column[i]));
    }
  }
}

template <int M, bool Paired>
HWY_NOINLINE void transform_input(const WinogradArgs& args, int64_t index) {
  constexpr int kSide = M + 2;
  const Tile tile = args.tiles[index];
  const int64_t channels = args.channels;
  const int64_t top = tile.y - args.pad_top;
  const int64_t left = tile.x - args.pad_left;
  const int64_t first = ((tile.image * args.height + top) * args.width + left) * channels;
  const bool is_inner =
      top >= 0 && left >= 0 && top + kSide <= args.height && left + kSide <= args.width;
  const uint8_t* pixels[kSide][kSide];
  for (int i = 0; i < kSide; ++i) {
    QATC_UNROLL
    for (int j = 0; j < kSide; ++j) {
      const bool inside = is_inner || (top + i >= 0 && top + i < args.height && left + j >= 0 &&
                                       left + j < args.width);
      pixels[i][j] = inside ? args.input + (first + (i * args.width + j) * channels) : args.padding;
    }
  }
  PairCorrections<kSide * kSide> corrections;
  const int64_t plane_bytes = args.plane_bytes;
  const int64_t vector_bytes = args.tile_count * kBytes;
  std::byte* to = args.coefficients + index * kBytes;
  int64_t c = 0;
  for (; c + kShorts <= channels; c += kShorts, to += vector_bytes)
    transform_vector<M, Paired>(pixels, c, kShorts, to, plane_bytes, corrections);
  if (c < channels) transform_vector<M, false>(pixels, c, channels - c, to, plane_bytes, corrections);
  if constexpr (Paired) corrections.store(args.corrections + index * kCorrectionsOfTile);
}

/// The products of one coefficient of every tile with one block of channels.
template <int Vectors, bool Paired>
struct WinogradProduct {
  static constexpr int64_t kWordBytes = Vectors * kBytes;
  /// For four plain words. With them, a few runs of tiles fetch every line of the next weights.
  static constexpr int kPrefetches = kWordBytes > kCacheLine ? 4 : 2;

  const std::byte* plane;
  int64_t vector_bytes;  ///< In the plane, from one vector of inputs to the next.
  const int32_t* corrections;
  const std::byte* weights;
  int64_t paired_words, words;
  I32* products;
  Prefetcher prefetcher;

  template <int Rows>
  HWY_NOINLINE void run(int64_t first) {
    I32 sums[Rows][Vectors];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Paired ? hn::Add(broadcast_word(corrections + (first + r) * kCorrectionsOfTile), load_words(weights + v * kBytes))
                            : hn::Zero(kI32);
      }
    }
    Prefetcher ahead = prefetcher;
    DensePixels tiles{plane + first * kBytes};
    const std::byte* w = weights + kWordBytes;
    const std::byte* const end = w + words * kWordBytes;
    if constexpr (Paired) {
      const std::byte* const whole = w + paired_words * kWordBytes;
      for (; w != whole; w += kLanes * kWordBytes, tiles.first += vector_bytes)
        accumulate_paired(sums, tiles, w, ahead);
    }
    for (size_t done = 16; w != end; w += 4 * kWordBytes, done += 16) {
      QATC_UNROLL
      for (int word = 0; word < 4; ++word)
        accumulate<Shorts>(sums, tiles, 4 * word, w + word * kWordBytes);
      ahead.step<kPrefetches>();
      tiles.first += done % kBytes == 0 ? vector_bytes - kBytes + 16 : 16;
    }
    prefetcher = ahead;
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v) products[(first + r) * Vectors + v] = finished(sums[r][v]);
    }
  }
};

template <int M, int Vectors>
HWY_NOINLINE void transform_output(const WinogradArgs& args, const Writer& writer, const Tile& tile,
                                   const I32* products, int64_t channel) {
  constexpr int kSide = M + 2;
  const int64_t plane = args.product_plane_bytes / kBytes;
  I32 sums[M * M][Vectors];
  for (int v = 0; v < Vectors; ++v) {
    I32 rows[M][kSide];
    QATC_UNROLL
    for (int j = 0; j < kSide; ++j) {
      I32 column[kSide];
      I32 reduced[M];
      QATC_UNROLL
      for (int i = 0; i < kSide; ++i) column[i] = products[(j * kSide + i) * plane + v];
      Transform<M>::output(column, reduced);
      QATC_UNROLL
      for (int i = 0; i < M; ++i) rows[i][j] = reduced[i];
    }
    const I32 bias = load_words(args.out.bias + channel + v * kLanes);
    QATC_UNROLL
    for (int i = 0; i < M; ++i) {
      I32 row[M];
      Transform<M>::output(rows[i], row);
      QATC_UNROLL
      for (int j = 0; j < M; ++j) sums[i * M + j][v] = hn::Add(Transform<M>::unscale(row[j]), bias);
    }
  }
  const int64_t height = std::min<int64_t>(M, args.out_height - tile.y);
  const int64_t width = std::min<int64_t>(M, args.out_width - tile.x);
  const int64_t corner = (tile.image * args.out_height + tile.y) * args.out_width + tile.x;
  int64_t pixels[M * M];
  QATC_UNROLL
  for (int i = 0; i < M * M; ++i) pixels[i] = corner + i / M * args.out_width + i % M;
  if (width == M) return writer.write<Vectors>(sums[0], pixels, height * M, channel);
  for (int64_t i = 0; i < height; ++i) writer.write<Vectors>(sums[i * M], pixels + i * M, width, channel);
}

template <int Vectors, bool Paired>
HWY_NOINLINE void multiply_block(const WinogradArgs& args, int64_t channel) {
  using Product = WinogradProduct<Vectors, Paired>;
  constexpr int kRows = most_rows(Vectors);
  constexpr int64_t kLookAhead = 8 << 10;
  const int64_t coefficients = int64_t{args.m + 2} * (args.m + 2);
  const int64_t words = winograd_words(args.channels);
  const int64_t weight_bytes = (words + 1) * Product::kWordBytes;
  const int64_t steps = ceil_div(args.tile_count, kRows) * (Paired ? words / kLanes * kPairsInGroup * 2 * Vectors : words / 4 * Product::kPrefetches);
  const std::byte* weights = args.weights + channel * coefficients * (words + 1) * 4;
  const Prefetcher first(weights, weight_bytes, steps);
  for (int64_t i = 0; i < coefficients; ++i) {
    Product product{.plane = args.coefficients + i * args.plane_bytes,
                    .vector_bytes = args.tile_count * kBytes,
                    .corrections = args.corrections + i,
                    .weights = weights + i * weight_bytes,
                    .paired_words = args.channels / kShorts * kLanes,
                    .words = words,
                    .products = as<I32>(args.products + i * args.product_plane_bytes),
                    .prefetcher = first.skip(i * weight_bytes + std::max(weight_bytes, kLookAhead))};
    for_each_run<kRows>(args.tile_count, product);
  }
}

template <int M, int Vectors>
HWY_INLINE void winograd_block(const WinogradArgs& args, const Writer& writer, int64_t channel) {
  args.product == Product::PairedShorts ? multiply_block<Vectors, kCanPair>(args, channel)
                                        : multiply_block<Vectors, false>(args, channel);
  const auto* products = as<I32>(args.products);
  for (int64_t t = 0; t < args.tile_count; ++t, products += Vectors)
    transform_output<M, Vectors>(args, writer, args.tiles[t], products, channel);
}

template <int M>
void winograd_with(const WinogradArgs& args) {
  for (int64_t t = 0; t < args.tile_count; ++t) {
    args.product == Product::PairedShorts ? transform_input<M, kCanPair>(args, t)
                                          : transform_input<M, false>(args, t);
  }
  const Writer writer(args.out, Order::Plain);
  for (int64_t channel = 0; channel < args.out.channels; channel += kWinogradVectors * kLanes) {
    args.out.channels - channel > kLanes ? winograd_block<M, kWinogradVectors>(args, writer, channel) : winograd_block<M, 1>(args, writer, channel);
  }
}

inline void winograd(const WinogradArgs& args) {
  args.m == 4 ? winograd_with<4>(args) : winograd_with<2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
