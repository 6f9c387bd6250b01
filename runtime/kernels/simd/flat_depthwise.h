// The walk of depthwise_3x3.h for AVX-512 with VNNI. It takes a row as a flat array of bytes, so
// that a vector is full whatever the channels, and masks the bytes that lie on the padding.
#pragma once

#include "runtime/kernels/simd/depthwise_3x3.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Reads the three taps of each row of a column, from the top down. The rows below the last window
/// count as padding, so asking for one too many costs little.
template <int Stride, bool IsAtEdge>
class FlatRows {
 public:
  HWY_INLINE FlatRows(const FlatDepthwiseArgs& args, const FlatColumn& column)
      : padding_(&args.padding),
        left_(opaque(args.input + column.left)),
        channels_(args.channels),
        row_bytes_(args.row_bytes),
        end_(std::clamp<int64_t>(args.top + (args.out_rows - 1) * Stride + 3, 0, args.height) *
             row_bytes_),
        row_(args.top * row_bytes_) {
    QATC_UNROLL
    for (int i = 0; i < 3; ++i)
      inside_[i] = hn::LoadMaskBits(kU8, reinterpret_cast<const uint8_t*>(&column.inside[i]));
  }

  HWY_INLINE BlockWords next() {
    // Left alone, GCC keeps a pointer for each tap and turn, and reloads some from the stack.
    const int64_t row = row_;
    row_ = opaque(row_ + row_bytes_);
    if (HWY_UNLIKELY(static_cast<uint64_t>(row) >= static_cast<uint64_t>(end_))) {
      const I32 blank = broadcast_word(padding_);
      return {blank, blank, blank, blank};
    }
    const auto tap = [left = opaque(left_ + row), step = opaque(channels_)](int i) {
      return left + i * step;
    };
    U8 taps[3];
    QATC_UNROLL
    for (int i = 0; i < 3; ++i) {
      const U8 bytes = IsAtEdge ? hn::MaskedLoadOr(hn::BitCast(kU8, broadcast_word(padding_)),
                                                   inside_[i], kU8, tap(i))
                                : hn::LoadU(kU8, tap(i));
      // Left alone, GCC loads them again for each shuffle.
      taps[i] = hn::BitCast(kU8, finished(hn::BitCast(kI32, bytes)));
    }
    prefetch(tap(2), kBytes);  // For the next column.
    return words_of_taps(taps);
  }

 private:
  const uint32_t* padding_;
  const uint8_t* left_;  ///< The left tap, in row 0.
  int64_t channels_, row_bytes_, end_, row_;
  hn::Mask<decltype(kU8)> inside_[3];
};

/// A row is interleaved a step before it is multiplied. Otherwise the steps from a load to its
/// store are so many that those which wait fill the CPU's queues. The weights and the sums leave no
/// registers for other constants, which are read where they are.
template <int Stride, bool HasTable, bool IsAtEdge>
HWY_FLATTEN HWY_NOINLINE void flat_column(const FlatDepthwiseArgs& args, const Narrower& narrow,
                                          const uint8_t* table, const FlatColumn& column) {
  FlatRows<Stride, IsAtEdge> rows(args, column);
  ChannelBlock block(args.weights, args.out, column.slot);
  const Narrower own = narrow;  // No store of bytes can be thought to change this copy.
  uint8_t* out = as<uint8_t>(args.out.data) + column.output;
  const int64_t step = args.out.stride;
  const uint8_t* const end = out + args.out_rows * step;
  // Only a column at the edge can reach past the end of the output's row.
  const int64_t width = IsAtEdge ? step - column.output : kBytes;

  // `sums` has two rows of the present window. With stride 1, `next` has one row of the next.
  BlockWords sums = block.first_row(rows.next());
  BlockWords words = rows.next();
  sums = block.add_row(1, sums, words);
  BlockWords next = Stride == 1 ? block.first_row(words) : BlockWords{};
  words = rows.next();
  // Writes one output, and says whether any is left.
  auto advance = [&](BlockWords& older, BlockWords& newer) HWY_ATTR {
    block.forget_addresses();
    const BlockWords done = block.add_row(2, older, words);
    if constexpr (Stride == 1) newer = block.add_row(1, newer, words);
    older = block.first_row(words);
    if constexpr (Stride == 2) older = block.add_row(1, older, rows.next());
    words = rows.next();
    const U8 bytes = own.small_within_lanes(block.scale(done));
    store_some(HasTable ? fastest_look_up(table, bytes) : bytes, kU8, out, width);
    return (out = opaque(out + step)) != end;
  };
  // With stride 1 the two trade places with each output. Two outputs a turn save moving them.
  while (advance(sums, next) && (Stride == 2 || advance(next, sums))) {
  }
}

template <int Stride, bool HasTable>
void flat_depthwise_with(const FlatDepthwiseArgs& args, const uint8_t* table) {
  const Narrower narrow(args.out.epilogue->stage);
  for (const FlatColumn& column : args.columns) {
    column.is_at_edge ? flat_column<Stride, HasTable, true>(args, narrow, table, column)
                      : flat_column<Stride, HasTable, false>(args, narrow, table, column);
  }
}

template <int Stride>
void flat_depthwise_by_epilogue(const FlatDepthwiseArgs& args) {
  const std::vector<PostOp>& ops = args.out.epilogue->post_ops;
  ops.empty() ? flat_depthwise_with<Stride, false>(args, nullptr)
              : flat_depthwise_with<Stride, true>(args, std::get<Table>(ops[0]).data());
}

inline void flat_depthwise(const FlatDepthwiseArgs& args) {
  if constexpr (kHasWideDotProduct)
    args.stride == 1 ? flat_depthwise_by_epilogue<1>(args) : flat_depthwise_by_epilogue<2>(args);
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
