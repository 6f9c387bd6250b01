// Exact integer Winograd convolution; docs/performance.md derives it. The weight transform is in
// winograd_weights.cc, or in winograd_online.h.
#pragma once

#include "runtime/kernels/simd/winograd_online.h"
#include "runtime/kernels/simd/winograd_products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

template <int M>
struct Transform;

template <>
struct Transform<2> {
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

/// Each of `sums` has a part of its total in the first word of each 128 bits. Stores minus those
/// totals.
template <int Count>
HWY_INLINE void store_corrections(const I32 (&sums)[Count], int32_t* out) {
  constexpr hn::Repartition<int64_t, decltype(kI32)> kI64;
  constexpr hn::FixedTag<int32_t, 4> kFour;
  QATC_UNROLL
  for (int i = 0; i < Count; i += 4) {
    const auto front = hn::BitCast(kI64, hn::InterleaveLower(kI32, sums[i], sums[i + 1]));
    const auto back = hn::BitCast(kI64, hn::InterleaveLower(kI32, sums[i + 2], sums[i + 3]));
    alignas(kBytes) int32_t parts[kLanes];
    hn::Store(hn::BitCast(kI32, hn::InterleaveLower(kI64, front, back)), kI32, parts);
    auto total = hn::Zero(kFour);
    QATC_UNROLL
    for (int part = 0; part < kLanes; part += 4)
      total = hn::Sub(total, hn::Load(kFour, parts + part));
    hn::StoreU(total, kFour, out + i);
  }
}

/// Transforms one vector of channels of a tile. If `Paired`, it adds to `pairs` the products of
/// words 0 and 3 of every four, which accumulate_paired leaves out.
template <int M, bool Paired>
HWY_INLINE void transform_vector(const uint8_t* const (&pixels)[M + 2][M + 2], int64_t channel,
                                 int64_t count, std::byte* to, int64_t plane_bytes, I32* pairs) {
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
    QATC_UNROLL
    for (int i = 0; i < kSide; ++i, to = opaque(to + plane_bytes)) {
      hn::Store(column[i], kI16, as<int16_t>(to));
      if constexpr (Paired) {
        const I32 words = hn::BitCast(kI32, column[i]);
        I32& sum = pairs[j * kSide + i];
        sum = Shorts::step(sum, words, hn::ShiftRightBytes<12>(kI32, words));
      }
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
  I32 pairs[kSide * kSide];
  if constexpr (Paired) {
    QATC_UNROLL
    for (I32& sum : pairs) sum = hn::Zero(kI32);
  }
  const int64_t plane_bytes = args.plane_bytes;
  const int64_t vector_bytes = args.tile_count * kBytes;
  std::byte* to = args.coefficients + index * kBytes;
  int64_t c = 0;
  for (; c + kShorts <= channels; c += kShorts, to += vector_bytes) {
    // The pixels that the next tile of this row adds, a share with each vector.
    QATC_UNROLL
    for (int i = 0; i < kSide; ++i) prefetch(pixels[i][2], M * (channels + c));
    transform_vector<M, Paired>(pixels, c, kShorts, to, plane_bytes, pairs);
  }
  if (c < channels) transform_vector<M, Paired>(pixels, c, channels - c, to, plane_bytes, pairs);
  if constexpr (Paired) store_corrections(pairs, args.corrections + index * kSide * kSide);
}

/// Writes those sums of a tile that are inside the image. `corner` is its first pixel.
template <int M, int Vectors>
HWY_INLINE void write_tile(const Writer& writer, const I32 (&sums)[M * M][Vectors], int64_t corner,
                           Pair inside, int64_t out_width, int64_t channel) {
  const auto [height, width] = inside;
  int64_t pixels[M * M];
  QATC_UNROLL
  for (int i = 0; i < M * M; ++i) pixels[i] = corner + i / M * out_width + i % M;
  if (width == M) return writer.write<Vectors>(sums[0], pixels, height * M, channel);
  for (int64_t i = 0; i < height; ++i)
    writer.write<Vectors>(sums[i * M], pixels + i * M, width, channel);
}

template <int M, int Vectors>
HWY_NOINLINE void transform_output(const WinogradArgs& args, const Writer& writer, const Tile& tile,
                                   const I32* products, int64_t channel) {
  constexpr int kSide = M + 2;
  constexpr int kWritten = written_vectors(Vectors);
  I32 sums[M * M][kWritten];
  for (int v = 0; v < Vectors; ++v) {
    I32 rows[M][kSide];
    QATC_UNROLL
    for (int j = 0; j < kSide; ++j) {
      I32 column[kSide];
      I32 reduced[M];
      QATC_UNROLL
      for (int i = 0; i < kSide; ++i) column[i] = products[(j * kSide + i) * Vectors + v];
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
  write_tile<M>(writer, sums, corner, {height, width}, args.out_width, channel);
}

/// One block of channels, which has up to `Vectors` vectors.
template <int M, int Vectors = kBlockVectors>
HWY_INLINE void winograd_block(const WinogradArgs& args, const Writer& writer, int64_t channel) {
  if constexpr (Vectors > 1) {
    if (args.out.channels - channel <= (Vectors - 1) * kLanes)
      return winograd_block<M, Vectors - 1>(args, writer, channel);
  }
  if (args.online_weights) {
    multiply_block_online<Vectors>(args, channel);
  } else if (args.product == Product::PairedShorts) {
    multiply_block<Vectors, kCanPair>(args, channel);
  } else {
    multiply_block<Vectors, false>(args, channel);
  }
  const auto* products = reinterpret_cast<const I32*>(args.products);
  for (int64_t t = 0; t < args.tile_count; ++t, products += (M + 2) * (M + 2) * Vectors)
    transform_output<M, Vectors>(args, writer, args.tiles[t], products, channel);
}

template <int M>
void winograd_with(const WinogradArgs& args) {
  for (int64_t t = 0; t < args.tile_count; ++t) {
    args.product == Product::PairedShorts ? transform_input<M, kCanPair>(args, t)
                                          : transform_input<M, false>(args, t);
  }
  const Writer writer(args.out, Order::Plain);
  for (int64_t channel = 0; channel < args.out.channels; channel += kBlock)
    winograd_block<M>(args, writer, channel);
}

inline void winograd(const WinogradArgs& args) {
  args.m == 4 ? winograd_with<4>(args) : winograd_with<2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
