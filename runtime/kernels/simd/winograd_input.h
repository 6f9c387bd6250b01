// The input transform of a Winograd convolution, from the image to the planes of coefficients.
#pragma once

#include "runtime/kernels/simd/paired_products.h"
#include "runtime/kernels/simd/winograd_planes.h"
#include "runtime/kernels/simd/winograd_transforms.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The input channels in one vector of coefficients.
constexpr int64_t kShorts = 2 * kLanes;

/// A tile has more vectors than there are registers, so they pass through memory between the axes.
/// This transforms each column of pixels for all channels, and then each row of the results. A tile
/// takes over the columns that it shares with its left neighbour.
template <int M, bool Paired>
class TwoPassTransform {
 public:
  HWY_INLINE explicit TwoPassTransform(const WinogradArgs& args)
      : args_(args), vectors_(ceil_div(args.channels, kShorts)) {
    for (int j = 0; j < kSide; ++j)
      columns_[j] = reinterpret_cast<I16*>(args.columns) + j * vectors_ * kSide;
  }

  HWY_NOINLINE void transform(int64_t index) {
    const Tile tile = args_.tiles[index];
    const int64_t shared = index > 0 ? shared_columns(args_.tiles[index - 1], tile) : 0;
    if (shared == 0) find_rows(tile);
    for (int j = 0; j < shared; ++j) std::swap(columns_[j], columns_[kSide - shared + j]);
    for (int64_t j = shared; j < kSide; ++j)
      transform_column(tile.x - args_.pad_left + j, columns_[j]);
    transform_rows(index);
  }

 private:
  static constexpr int kSide = M + 2;

  static HWY_INLINE int64_t shared_columns(const Tile& left, const Tile& tile) {
    const bool follows =
        left.image == tile.image && left.y == tile.y && left.x + left.width == tile.x;
    return follows ? kSide - left.width : 0;
  }

  HWY_INLINE void find_rows(const Tile& tile) {
    for (int i = 0; i < kSide; ++i) {
      const int64_t y = tile.y - args_.pad_top + i;
      rows_[i] = y >= 0 && y < args_.height
                     ? args_.input + (tile.image * args_.height + y) * args_.width * args_.channels
                     : nullptr;
    }
  }

  HWY_INLINE void transform_column(int64_t x, I16* to) const {
    const int64_t channels = args_.channels;
    const bool inside = x >= 0 && x < args_.width;
    const uint8_t* pixels[kSide];
    QATC_UNROLL
    for (int i = 0; i < kSide; ++i)
      pixels[i] = inside && rows_[i] ? rows_[i] + x * channels : args_.padding;
    for (int64_t c = 0; c < channels; c += kCacheLine) {
      QATC_UNROLL
      for (const uint8_t* pixel : pixels) prefetch(pixel, 2 * M * channels + c);
    }
    const auto vector = [&](int64_t c, int64_t count) HWY_ATTR {
      I16 column[kSide];
      QATC_UNROLL
      for (int i = 0; i < kSide; ++i)
        column[i] = hn::PromoteTo(kI16, load_some(kHalfU8, pixels[i] + c, count));
      Transform<M>::input(column);
      QATC_UNROLL
      for (int i = 0; i < kSide; ++i) *to++ = column[i];
    };
    int64_t c = 0;
    for (; c + kShorts <= channels; c += kShorts) vector(c, kShorts);
    if (c < channels) vector(c, channels - c);
  }

  HWY_INLINE void transform_rows(int64_t index) const {
    const I16* columns[kSide];
    QATC_UNROLL
    for (int j = 0; j < kSide; ++j) columns[j] = columns_[j];
    const int64_t plane_bytes = args_.plane_bytes;
    const int64_t end = vectors_ * kSide;
    const PlaneLayout layout(args_);
    std::byte* plane = args_.coefficients + index * layout.tile_bytes();
    int32_t* corrections = args_.corrections + index * kMostCoefficients;
    QATC_KEEP_LOOP
    for (int i = 0; i < kSide; ++i, plane += plane_bytes) {
      InputCorrections<kSide> sums;
      std::byte* to = plane;
      int64_t at = i;
      do {
        I16 row[kSide];
        QATC_UNROLL
        for (int j = 0; j < kSide; ++j) row[j] = columns[j][at];
        Transform<M>::input(row);
        QATC_UNROLL
        for (int j = 0; j < kSide; ++j) {
          std::byte* const place = to + j * kSide * plane_bytes;
          hn::Store(row[j], kI16, as<int16_t>(place));
          // The next tile's line. The streams are too many for the CPU to follow.
          if constexpr (kBytes == kCacheLine) prefetch<Cache::Second>(place, kBytes);
          if (Paired && (j % 2 == 1 || j + 1 == kSide)) sums.add(j / 2, row[j / 2 * 2], row[j]);
        }
        to += layout.vector_bytes();
      } while ((at += kSide) < end);
      if constexpr (Paired) sums.store(corrections + i * kSide);
    }
  }

  const WinogradArgs& args_;
  int64_t vectors_;
  I16* columns_[kSide];              ///< Each is [vector][row].
  const uint8_t* rows_[kSide] = {};  ///< Null for a row of padding.
};

template <int M, bool Paired>
HWY_INLINE void transform_inputs(const WinogradArgs& args) {
  TwoPassTransform<M, Paired> transform(args);
  for (int64_t t = 0; t < args.tile_count; ++t) transform.transform(t);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
