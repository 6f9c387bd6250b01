// Exact integer Winograd convolution; docs/performance.md derives it. The weight transform is in
// winograd_conv.cc.
#pragma once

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

template <int M>
HWY_NOINLINE void transform_input(const WinogradArgs& args, const Tile& tile, int16_t* out) {
  constexpr int kSide = M + 2;
  const int64_t channels = args.channels;
  const int64_t plane = args.plane;
  const uint8_t* pixels[kSide][kSide];
  for (int i = 0; i < kSide; ++i) {
    const int64_t y = tile.y + i - args.pad_top;
    const int64_t row = (tile.image * args.height + y) * args.width;
    QATC_UNROLL
    for (int j = 0; j < kSide; ++j) {
      const int64_t x = tile.x + j - args.pad_left;
      const bool inside = y >= 0 && y < args.height && x >= 0 && x < args.width;
      pixels[i][j] = inside ? args.input + (row + x) * channels : args.padding;
    }
  }
  for (int64_t next = 0; next < channels; next += kBlock) {
    const int64_t c = std::min(next, channels - kBlock);  // The last vector overlaps.
    I16 rows[kSide][kSide];
    QATC_UNROLL
    for (int i = 0; i < kSide; ++i) {
      QATC_UNROLL
      for (int j = 0; j < kSide; ++j) {
        rows[i][j] = hn::PromoteTo(kI16, hn::LoadU(kHalfU8, pixels[i][j] + c));
      }
      Transform<M>::input(rows[i]);
    }
    int16_t* to = out + c;
    for (int j = 0; j < kSide; ++j) {
      I16 column[kSide];
      QATC_UNROLL
      for (int i = 0; i < kSide; ++i) column[i] = rows[i][j];
      Transform<M>::input(column);
      QATC_UNROLL
      for (int i = 0; i < kSide; ++i, to += plane) hn::StoreU(column[i], kI16, to);
    }
  }
}

/// The products of one coefficient of every tile with one block of channels.
template <int Coefficients>
struct WinogradProduct {
  const std::byte* plane;
  int64_t tile_bytes;
  const std::byte* weights;
  int32_t* products;
  Prefetcher prefetcher;

  template <int Rows>
  HWY_INLINE void run(int64_t first) {
    const std::byte* tiles[Rows];
    Row sums[Rows];
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      tiles[r] = plane + (first + r) * tile_bytes;
      sums[r] = {hn::Zero(kI32), hn::Zero(kI32)};
    }
    int64_t offset = 0;
    do {
      accumulate<Shorts>(sums, tiles, offset, weights + offset * kBlock);
      accumulate<Shorts>(sums, tiles, offset + 4, weights + (offset + 4) * kBlock);
      prefetcher.step();
      offset += 8;
    } while (offset != tile_bytes);
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) {
      int32_t* to = products + (first + r) * Coefficients * kBlock;
      hn::Store(sums[r].low, kI32, to);
      hn::Store(sums[r].high, kI32, to + kLanes);
    }
  }
};

template <int M>
HWY_NOINLINE void multiply_block(const WinogradArgs& args, int64_t channel) {
  constexpr int kCoefficients = (M + 2) * (M + 2);
  constexpr int64_t kLookAhead = 8 << 10;
  const int64_t tile_bytes = winograd_depth(args.channels) * 2;
  const int64_t weight_bytes = tile_bytes * kBlock;
  const int64_t steps = ceil_div(args.tile_count, kMaxRows) * tile_bytes / 8;
  const auto* weights =
      reinterpret_cast<const std::byte*>(args.weights) + channel * kCoefficients * tile_bytes;
  const Prefetcher first(weights, weight_bytes, steps);
  for (int64_t i = 0; i < kCoefficients; ++i) {
    WinogradProduct<kCoefficients> product{
        reinterpret_cast<const std::byte*>(args.coefficients + i * args.plane), tile_bytes,
        weights + i * weight_bytes, args.products + i * kBlock,
        first.skip(i * weight_bytes + std::max(weight_bytes, kLookAhead))};
    for_each_run<kMaxRows>(args.tile_count, product);
  }
}

template <int M>
HWY_NOINLINE void transform_output(const WinogradArgs& args, const Writer& writer, const Tile& tile,
                                   const int32_t* products, int64_t channel) {
  constexpr int kSide = M + 2;
  I32 rows[2][M][kSide];
  for (int half = 0; half < 2; ++half) {
    QATC_UNROLL
    for (int j = 0; j < kSide; ++j) {
      I32 column[kSide];
      I32 reduced[M];
      QATC_UNROLL
      for (int i = 0; i < kSide; ++i) {
        column[i] = hn::Load(kI32, products + (j * kSide + i) * kBlock + half * kLanes);
      }
      Transform<M>::output(column, reduced);
      QATC_UNROLL
      for (int i = 0; i < M; ++i) rows[half][i][j] = reduced[i];
    }
  }
  const Row bias = writer.bias(channel);
  const int64_t height = std::min<int64_t>(M, args.out_height - tile.y);
  const int64_t width = args.out_width - tile.x;
  int64_t pixel = (tile.image * args.out_height + tile.y) * args.out_width + tile.x;
  for (int i = 0; i < height; ++i, pixel += args.out_width) {
    I32 low[M];
    I32 high[M];
    Transform<M>::output(rows[0][i], low);
    Transform<M>::output(rows[1][i], high);
    QATC_UNROLL
    for (int j = 0; j < M; j += 2) {
      if (j >= width) break;
      const Row a = {hn::Add(Transform<M>::unscale(low[j]), bias.low),
                     hn::Add(Transform<M>::unscale(high[j]), bias.high)};
      Row b = {hn::Add(Transform<M>::unscale(low[j + 1]), bias.low),
               hn::Add(Transform<M>::unscale(high[j + 1]), bias.high)};
      const bool alone = j + 1 == width;
      if (HWY_UNLIKELY(alone)) b = a;
      writer.write(channel, pixel + j, a, pixel + j + (alone ? 0 : 1), b);
    }
  }
}

template <int M>
HWY_NOINLINE void winograd_with(const WinogradArgs& args) {
  constexpr int64_t kTileProducts = kBlock * (M + 2) * (M + 2);
  for (int64_t t = 0; t < args.tile_count; ++t) {
    transform_input<M>(args, args.tiles[t], args.coefficients + t * winograd_depth(args.channels));
  }
  const Writer writer(args.out);
  for (int64_t channel = 0; channel < args.out.channels; channel += kBlock) {
    multiply_block<M>(args, channel);
    for (int64_t t = 0; t < args.tile_count; ++t) {
      transform_output<M>(args, writer, args.tiles[t], args.products + t * kTileProducts, channel);
    }
  }
}

inline void winograd(const WinogradArgs& args) {
  args.m == 4 ? winograd_with<4>(args) : winograd_with<2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
