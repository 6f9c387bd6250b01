// The walk of depthwise_3x3.h for AVX-512 with VNNI. It takes a row as a flat array of bytes, so
// that a vector is full whatever the channels, and masks the bytes that lie on the padding.
#pragma once

#include "runtime/kernels/simd/depthwise_3x3.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Reads the three taps of each row of a column, from the top down.
template <bool IsAtEdge>
class FlatRows {
 public:
  HWY_INLINE FlatRows(const FlatDepthwiseArgs& args, const FlatColumn& column)
      : padding_(hn::Set(kU8, args.padding)),
        input_(args.input),
        channels_(args.channels),
        row_bytes_(args.row_bytes),
        end_(args.height * row_bytes_),
        row_(args.top * row_bytes_),
        left_(column.left) {
    QATC_UNROLL
    for (int i = 0; i < 3; ++i) {
      const auto [first, end] = column.inside[i];
      inside_[i] = hn::AndNot(hn::FirstN(kU8, first), hn::FirstN(kU8, end));
    }
  }

  HWY_INLINE BlockWords next() {
    const int64_t row = std::exchange(row_, row_ + row_bytes_);
    const I32 blank = hn::BitCast(kI32, padding_);
    if (HWY_UNLIKELY(static_cast<uint64_t>(row) >= static_cast<uint64_t>(end_)))
      return {blank, blank, blank, blank};
    U8 taps[3];
    QATC_UNROLL
    for (int i = 0; i < 3; ++i) {
      const uint8_t* tap = input_ + (row + left_ + i * channels_);
      const U8 bytes =
          IsAtEdge ? hn::IfThenElse(inside_[i], hn::MaskedLoad(inside_[i], kU8, tap), padding_)
                   : hn::LoadU(kU8, tap);
      // Left alone, GCC loads them again for each shuffle.
      taps[i] = hn::BitCast(kU8, finished(hn::BitCast(kI32, bytes)));
    }
    return words_of_taps(taps);
  }

 private:
  U8 padding_;
  const uint8_t* input_;
  int64_t channels_, row_bytes_, end_, row_, left_;
  hn::Mask<decltype(kU8)> inside_[3];
};

/// Only a column at the edge can reach past the end of the output's row.
template <int Stride, Shortcut Ops, bool IsAtEdge>
HWY_INLINE void flat_column(const FlatDepthwiseArgs& args, const Writer& writer,
                            const FlatColumn& column) {
  int64_t row = 0;
  const auto write = [&, output = column.output](const Floats& scaled) HWY_ATTR {
    writer.write_scaled<4, Order::Interleaved, Ops, !IsAtEdge>(scaled, &row, output);
    ++row;
  };
  depthwise_column<Stride>(FlatRows<IsAtEdge>(args, column),
                           ChannelBlock(args.weights, args.out, column.slot), args.out_rows, write);
}

template <int Stride, Shortcut Ops>
HWY_FLATTEN HWY_NOINLINE void flat_depthwise_with(const FlatDepthwiseArgs& arguments,
                                                  const Writer& shared) {
  // Copies, which no store of bytes can be thought to change.
  const FlatDepthwiseArgs args = arguments;
  const Writer writer = shared;
  for (const FlatColumn& column : args.columns) {
    column.is_at_edge ? flat_column<Stride, Ops, true>(args, writer, column)
                      : flat_column<Stride, Ops, false>(args, writer, column);
  }
}

template <int Stride>
void flat_depthwise_by_epilogue(const FlatDepthwiseArgs& args) {
  using enum Shortcut;
  const Writer writer(args.out, Order::Interleaved);
  writer.shortcut() == OneTable ? flat_depthwise_with<Stride, OneTable>(args, writer)
                                : flat_depthwise_with<Stride, Nothing>(args, writer);
}

inline void flat_depthwise(const FlatDepthwiseArgs& args) {
  if constexpr (kHasWideDotProduct)
    args.stride == 1 ? flat_depthwise_by_epilogue<1>(args) : flat_depthwise_by_epilogue<2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
