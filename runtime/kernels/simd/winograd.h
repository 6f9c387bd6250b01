// Exact integer Winograd convolution; docs/performance.md derives it. The weight transform is in
// winograd_weights.cc, or else in winograd_online.h and winograd_few_tiles.h.
#pragma once

#include "runtime/kernels/simd/winograd_few_tiles.h"
#include "runtime/kernels/simd/winograd_input.h"
#include "runtime/kernels/simd/winograd_online.h"
#include "runtime/kernels/simd/winograd_products.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

HWY_INLINE int64_t first_pixel(const WinogradArgs& args, const Tile& tile) {
  return (tile.image * args.out_height + tile.y) * args.out_width + tile.x;
}

template <int M>
HWY_INLINE void prefetch_results(const WinogradArgs& args, const Tile& tile, int64_t channel) {
  QATC_UNROLL
  for (int i = 0; i < M * M; ++i) {
    const int64_t pixel = first_pixel(args, tile) + i / M * args.out_width + i % M;
    prefetch(args.out.data, pixel * args.out.stride + channel);
  }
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

/// The output transform down each column of one vector of channels.
template <int M, int Vectors>
HWY_INLINE void transform_down(const I32* products, int vector, I32 (&rows)[M][M + 2]) {
  constexpr int kSide = M + 2;
  QATC_UNROLL
  for (int j = 0; j < kSide; ++j) {
    if constexpr (!kHas32Registers) {
      // The next tile's products have left the first-level cache.
      QATC_UNROLL
      for (int64_t at = 0; at < kSide * kBytes; at += kCacheLine)
        prefetch(products + kMostCoefficients * Vectors,
                 (vector * kSide + j) * kSide * kBytes + at);
    }
    I32 column[kSide];
    I32 reduced[M];
    QATC_UNROLL
    for (int i = 0; i < kSide; ++i) column[i] = products[(j * kSide + i) * Vectors + vector];
    Transform<M>::output(column, reduced);
    QATC_UNROLL
    for (int i = 0; i < M; ++i) rows[i][j] = reduced[i];
  }
}

/// The output transform along row `i`, which gives its sums.
template <int M>
HWY_INLINE void transform_across(const I32 (&row)[M + 2], int i, const int32_t* bias,
                                 I32 (&sums)[M]) {
  Transform<M>::output(row, sums);
  QATC_UNROLL
  for (int j = 0; j < M; ++j)
    sums[j] = hn::Add(Transform<M>::unscale(sums[j], i, j), load_words(bias));
}

template <int M, int Vectors>
HWY_NOINLINE void transform_output(const WinogradArgs& args, const Writer& writer, const Tile& tile,
                                   const I32* products, int64_t channel) {
  I32 sums[M * M][written_vectors(Vectors)];
  for (int v = 0; v < Vectors; ++v) {
    I32 rows[M][M + 2];
    transform_down<M, Vectors>(products, v, rows);
    QATC_UNROLL
    for (int i = 0; i < M; ++i) {
      I32 row[M];
      transform_across<M>(rows[i], i, args.out.bias + channel + v * kLanes, row);
      QATC_UNROLL
      for (int j = 0; j < M; ++j) sums[i * M + j][v] = row[j];
    }
  }
  write_tile<M>(writer, sums, first_pixel(args, tile), {tile.height, tile.width}, args.out_width,
                channel);
}

/// One block of channels, which has up to `Vectors` vectors.
template <int M, int Vectors = kBlockVectors>
HWY_INLINE void winograd_block(const WinogradArgs& args, const Writer& writer, int64_t channel,
                               int64_t width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * kLanes)
      return winograd_block<M, Vectors - 1>(args, writer, channel, width);
  }
  if (args.product == Product::PairedShorts) {
    multiply_block<Vectors, kCanPair && Vectors <= kPairedVectors>(args, channel);
  } else if (!args.online_weights) {
    multiply_block<Vectors, false>(args, channel);
  } else if constexpr (kHasWideDotProduct) {
    multiply_block_in_registers<0, 1, 2, 3, 4, 5>(args, channel, Vectors);
  } else if constexpr (kIsAvx2OrOlder) {
    multiply_block_online<Vectors>(args, channel);
  }
  const auto* products = reinterpret_cast<const I32*>(args.products);
  // The CPU does not fetch ahead the results that are a small part of each pixel of a `cat`.
  constexpr int64_t kTilesAhead = 4;
  const bool is_scattered =
      args.out.stride > 2 * args.out.channels && writer.shortcut() != Shortcut::Float;
  for (int64_t t = 0; t < args.tile_count; ++t, products += kMostCoefficients * Vectors) {
    if (is_scattered && t + kTilesAhead < args.tile_count)
      prefetch_results<M>(args, args.tiles[t + kTilesAhead], channel);
    transform_output<M, Vectors>(args, writer, args.tiles[t], products, channel);
  }
}

template <int M>
void winograd_with(const WinogradArgs& args) {
  const bool paired = args.product == Product::PairedShorts;
  paired ? transform_inputs<M, kCanPair>(args) : transform_inputs<M, false>(args);
  const Writer writer(args.out, Order::Plain);
  const int64_t block = paired ? kPairedVectors * kLanes : kBlock;
  for (int64_t channel = 0; channel < args.out.channels; channel += block)
    winograd_block<M>(args, writer, channel, std::min(block, args.out.channels - channel));
}

inline void winograd(const WinogradArgs& args) {
  if (args.m == 2) return winograd_with<2>(args);
  args.m == 3 ? winograd_with<3>(args) : winograd_with<4>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
