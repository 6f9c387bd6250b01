#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Each row is one copy of `Bytes`. The next overwrites what it took too much.
template <int Bytes>
HWY_INLINE void im2col_with(const Im2colArgs args) {
  constexpr hn::CappedTag<uint8_t, Bytes> kPiece;
  for (int64_t x = 0; x < args.columns; ++x) {
    const uint8_t* from = args.input + x * args.column_step;
    uint8_t* to = as<uint8_t>(args.out) + x * args.rows * args.row_bytes;
#pragma GCC unroll 4
    for (int64_t y = 0; y < args.rows; ++y, from += args.row_step, to += args.row_bytes) {
      QATC_UNROLL
      for (size_t at = 0; at < Bytes; at += hn::MaxLanes(kPiece))
        hn::StoreU(hn::LoadU(kPiece, from + at), kPiece, to + at);
    }
  }
}

inline void im2col(const Im2colArgs& args) {
  constexpr int kHalf = kMostIm2colBytes / 2;
  args.row_bytes <= kHalf ? im2col_with<kHalf>(args) : im2col_with<kMostIm2colBytes>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
