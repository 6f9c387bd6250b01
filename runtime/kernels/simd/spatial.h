// The kernels that gather or move pixels: pooling, bilinear resizing, transposing and shuffling.
#pragma once

#include <utility>

#include "runtime/kernels/simd/elementwise.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Without masks a partial vector is slow to load, so the last one overlaps the one before it, and
/// fewer channels than one holds take narrower vectors.
template <class D>
HWY_INLINE void max_pool_in(D d, const Patch<uint8_t>& patch, uint8_t* out) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const auto [first, rows, columns, row_step, column_step, channels] = patch;
  if constexpr (HWY_MEM_OPS_MIGHT_FAULT && kWidth > 1) {
    if (channels < kWidth) return max_pool_in(hn::Half<D>(), patch, out);
  }
  for (int64_t next = 0; next < channels; next += kWidth) {
    const int64_t c = HWY_MEM_OPS_MIGHT_FAULT ? std::min(next, channels - kWidth) : next;
    const int64_t count = HWY_MEM_OPS_MIGHT_FAULT ? kWidth : channels - c;
    auto most = hn::Zero(d);
    for (int64_t y = 0; y < rows; ++y) {
      const uint8_t* pixel = first + y * row_step + c;
      for (int64_t x = 0; x < columns; ++x, pixel += column_step)
        most = hn::Max(most, load_some(d, pixel, count));
    }
    store_some(most, d, out + c, count);
  }
}

inline void max_pool(const Patch<uint8_t>& patch, uint8_t* out) { max_pool_in(kU8, patch, out); }

/// The sums of one vector of bytes over many pixels, in `depthwise_slot` order. They are taken in
/// 16 bits for as long as those hold them.
class ByteSums {
 public:
  static constexpr int64_t kMostAtOnce = UINT16_MAX / 255;

  HWY_INLINE explicit ByteSums(I32 start) : totals_{start, start, start, start} {}

  HWY_INLINE void add(const uint8_t* pixel, int64_t pixels, int64_t step, int64_t channels) {
    I16 halves[2] = {hn::Zero(kI16), hn::Zero(kI16)};
    for (int64_t i = 0; i < pixels; ++i) {
      const U8 bytes = load_some(kU8, pixel + i * step, channels);
      halves[0] =
          hn::Add(halves[0], hn::BitCast(kI16, hn::InterleaveLower(kU8, bytes, hn::Zero(kU8))));
      halves[1] =
          hn::Add(halves[1], hn::BitCast(kI16, hn::InterleaveUpper(kU8, bytes, hn::Zero(kU8))));
    }
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const I16 wide = i % 2 == 0 ? hn::InterleaveLower(kI16, halves[i / 2], hn::Zero(kI16))
                                  : hn::InterleaveUpper(kI16, halves[i / 2], hn::Zero(kI16));
      totals_[i] = hn::Add(totals_[i], hn::BitCast(kI32, wide));
    }
  }

  HWY_INLINE Floats times(F32 multiplier) const {
    Floats x;
    QATC_UNROLL
    for (int i = 0; i < 4; ++i) x.part[i] = hn::Mul(hn::ConvertTo(kF32, totals_[i]), multiplier);
    return x;
  }

 private:
  I32 totals_[4];
};

inline void sum_pool(const Patch<uint8_t>& patch, const Rescale& rescale, uint8_t* out) {
  auto [first, rows, columns, row_step, column_step, channels] = patch;
  const I32 start = hn::Set(kI32, static_cast<int32_t>(-rescale.zero_point * rows * columns));
  const Narrower narrow(rescale.stage);
  if (row_step == columns * column_step) columns *= std::exchange(rows, 1);
  for (int64_t c = 0; c < channels; c += kBytes) {
    ByteSums sums(start);
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < columns; x += ByteSums::kMostAtOnce) {
        sums.add(first + y * row_step + x * column_step + c,
                 std::min(columns - x, ByteSums::kMostAtOnce), column_step, channels - c);
      }
    }
    store_some(narrow.within_lanes(sums.times(hn::Set(kF32, rescale.multiplier))), kU8, out + c,
               channels - c);
  }
}

/// Blend::operator() on vectors.
class Blender {
 public:
  HWY_INLINE explicit Blender(const Blend& blend)
      : first_(hn::Set(kF32, 1.0F - blend.weight)), second_(hn::Set(kF32, blend.weight)) {}

  HWY_INLINE F32 operator()(F32 a, F32 b) const {
    return hn::Add(hn::Mul(a, first_), hn::Mul(b, second_));
  }

 private:
  F32 first_, second_;
};

/// Goes along the row with one vector of bytes of each pixel. When enlarging, several results lie
/// between the same two pixels, which are then converted once.
inline void blend_columns(const uint8_t* row, const Blend* columns, int64_t count, int64_t channels,
                          int32_t zero_point, float* out) {
  const I32 zero = hn::Set(kI32, zero_point);
  const auto sweep = [&]<int Vectors>(int64_t first, int64_t left) HWY_ATTR {
    const auto convert = [&](int64_t pixel, F32(&to)[Vectors]) HWY_ATTR {
      QATC_UNROLL
      for (int v = 0; v < Vectors; ++v)
        to[v] = load_centred(row + pixel * channels + first + v * kLanes, left, zero);
    };
    float* to = out + first;
    for (const Blend *at = columns, *end = columns + count; at != end;) {
      const Blend between = *at;
      F32 a[Vectors];
      F32 b[Vectors];
      convert(between.first, a);
      convert(between.second, b);
      do {
        const Blender blend(*at);
        QATC_UNROLL
        for (int v = 0; v < Vectors; ++v)
          store_some(blend(a[v], b[v]), kF32, to + v * kLanes, left);
        to += channels;
        ++at;
      } while (at != end && at->first == between.first && at->second == between.second);
    }
  };
  int64_t c = 0;
  for (; c + kBytes <= channels; c += kBytes) sweep.operator()<4>(c, kBytes);
  for (; c < channels; c += kLanes) sweep.operator()<1>(c, channels - c);
}

struct BlendFormula {
  const float* top;
  const float* bottom;
  Blender blend;
  F32 multiplier;

  HWY_INLINE F32 operator()(int64_t at, int64_t left) const {
    return hn::Mul(blend(load_some(kF32, top + at, left), load_some(kF32, bottom + at, left)),
                   multiplier);
  }
};

inline void blend_rows(const float* top, const float* bottom, int64_t count, Blend blend,
                       float multiplier, OutputStage stage, uint8_t* out) {
  const Narrower narrow(stage);
  const BlendFormula formula{top, bottom, Blender(blend), hn::Set(kF32, multiplier)};
  if (std::abs(multiplier) > 0x1p22F) return narrow_all(narrow, formula, count, out);
  const auto narrow_small = [&](const Floats& x) HWY_ATTR {
    return Narrower::in_order(narrow.small_within_lanes(x));
  };
  narrow_all(narrow_small, formula, count, out);
}

/// Four is a width that every instruction set has a vector for.
HWY_NOINLINE inline void transpose_in_fours(const float* in, int64_t rows, int64_t columns,
                                            int64_t in_stride, float* out, int64_t out_stride) {
  constexpr hn::FixedTag<float, 4> kFour;
  for (int64_t c = 0; c < columns; c += 4) {
    for (int64_t r = 0; r < rows; r += 4) {
      hn::Vec<decltype(kFour)> v[4];
      QATC_UNROLL
      for (int i = 0; i < 4; ++i) {
        v[i] = load_some(kFour, in + std::min(r + i, rows - 1) * in_stride + c, columns - c);
      }
      QATC_UNROLL
      for (int i = 0; i < 4 && c + i < columns; ++i) {
        const auto even =
            i < 2 ? hn::InterleaveLower(kFour, v[0], v[2]) : hn::InterleaveUpper(kFour, v[0], v[2]);
        const auto odd =
            i < 2 ? hn::InterleaveLower(kFour, v[1], v[3]) : hn::InterleaveUpper(kFour, v[1], v[3]);
        store_some(i % 2 == 0 ? hn::InterleaveLower(kFour, even, odd)
                              : hn::InterleaveUpper(kFour, even, odd),
                   kFour, out + (c + i) * out_stride + r, rows - r);
      }
    }
  }
}

/// In squares of whole vectors, and the edges in fours. A strip of rows fills a cache line of each
/// column, since the lines of a power-of-two stride would evict each other half written. The rows
/// are too far apart for the CPU to fetch them ahead.
HWY_FLATTEN inline void transpose(const float* in, int64_t rows, int64_t columns, int64_t in_stride,
                                  float* out, int64_t out_stride) {
  if constexpr (kLanes == 4)
    return transpose_in_fours(in, rows, columns, in_stride, out, out_stride);
  constexpr int64_t kStrip = kCacheLine / sizeof(float);
  const int64_t whole_rows = rows / kLanes * kLanes;
  const int64_t whole_columns = columns / kLanes * kLanes;
  for (int64_t strip = 0; strip < whole_rows; strip += kStrip) {
    for (int64_t c = 0; c < whole_columns; c += kLanes) {
      for (int64_t r = strip; r < std::min(strip + kStrip, whole_rows); r += kLanes) {
        transpose_square(
            [&](int i) HWY_ATTR {
              const float* const from = in + (r + i) * in_stride + c;
              prefetch<Cache::Second>(from, 2 * kStrip * in_stride * sizeof(float));
              return hn::LoadU(kF32, from);
            },
            [&](int i, F32 x) HWY_ATTR { hn::StoreU(x, kF32, out + (c + i) * out_stride + r); });
      }
    }
  }
  transpose_in_fours(in + whole_columns, whole_rows, columns - whole_columns, in_stride,
                     out + whole_columns * out_stride, out_stride);
  transpose_in_fours(in + whole_rows * in_stride, rows - whole_rows, columns, in_stride,
                     out + whole_rows, out_stride);
}

/// In squares of 16. Interleaving each row with the one eight below it, four times, turns a square.
inline void transpose_bytes(const uint8_t* in, int64_t rows, int64_t columns, int64_t in_stride,
                            uint8_t* out, int64_t out_stride) {
  constexpr hn::FixedTag<uint8_t, 16> kSixteen;
  for (int64_t c = 0; c < columns; c += 16) {
    for (int64_t r = 0; r < rows; r += 16) {
      hn::Vec<decltype(kSixteen)> v[2][16];
      for (int i = 0; i < 16; ++i) {
        v[0][i] = load_some(kSixteen, in + std::min(r + i, rows - 1) * in_stride + c, columns - c);
      }
      QATC_UNROLL
      for (int turn = 0; turn < 4; ++turn) {
        const auto& from = v[turn % 2];
        QATC_UNROLL
        for (int i = 0; i < 8; ++i) {
          v[1 - turn % 2][2 * i] = hn::InterleaveLower(kSixteen, from[i], from[i + 8]);
          v[1 - turn % 2][2 * i + 1] = hn::InterleaveUpper(kSixteen, from[i], from[i + 8]);
        }
      }
      for (int i = 0; i < 16 && c + i < columns; ++i) {
        store_some(v[0][i], kSixteen, out + (c + i) * out_stride + r, rows - r);
      }
    }
  }
}

inline void shuffle_bytes(const uint8_t* in, const ByteShuffle& shuffle, uint8_t* out) {
  constexpr hn::FixedTag<uint8_t, ByteShuffle::kPiece> kPiece;
  const int64_t size = shuffle.size;
  const int64_t count = shuffle.loads_of_piece;
  const ByteShuffle::Load* load = shuffle.loads.data();
  for (int64_t first = 0; first < size; first += ByteShuffle::kPiece) {
    auto piece = hn::Zero(kPiece);
    for (const auto* const end = load + count; load != end; ++load) {
      piece = hn::Or(piece, hn::TableLookupBytesOr0(hn::LoadU(kPiece, in + load->offset),
                                                    hn::LoadU(kPiece, load->picks.data())));
    }
    hn::StoreU(piece, kPiece, out + std::min(first, size - ByteShuffle::kPiece));
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
