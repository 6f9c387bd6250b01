// The walk of depthwise_3x3.h for AVX-512 with VNNI. It takes a row as a flat array of bytes, so
// that a vector is full whatever the channels, and masks the bytes that lie on the padding.
#pragma once

#include "runtime/kernels/simd/depthwise_3x3.h"
#include "runtime/kernels/simd/reserved_registers.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Reads the three taps of each row of a column, from the top down.
template <int Stride, bool IsMasked>
class FlatRows {
 public:
  HWY_INLINE FlatRows(const FlatDepthwiseArgs& args, const FlatColumn& column)
      : padding_(&args.padding),
        left_(opaque(args.input + column.left)),
        channels_(args.channels),
        row_bytes_(args.row_bytes),
        ahead_(args.ahead),
        end_(args.height * row_bytes_),
        row_(args.top * row_bytes_) {
    QATC_UNROLL
    for (int i = 0; i < 3 * kMaskedLoads; ++i) {
      const uint64_t& bits = column.inside[i / 3][i % 3];
      inside_[i / 3][i % 3] = hn::LoadMaskBits(kU8, reinterpret_cast<const uint8_t*>(&bits));
    }
  }

  HWY_INLINE BlockWords next() {
    // Left alone, GCC keeps a pointer for each tap and turn, and reloads some from the stack.
    const int64_t row = row_;
    row_ = opaque(row_ + row_bytes_);
    if (HWY_UNLIKELY(static_cast<uint64_t>(row) >= static_cast<uint64_t>(end_))) {
      const I32 blank = broadcast_word(padding_);
      return {blank, blank, blank, blank};
    }
    channels_ = opaque(channels_);
    const auto tap = [&, left = opaque(left_ + row)](int i) { return left + i * channels_; };
    U8 taps[3];
    QATC_UNROLL
    for (int i = 0; i < 3; ++i) {
      U8 bytes = IsMasked ? hn::BitCast(kU8, broadcast_word(padding_)) : hn::LoadU(kU8, tap(i));
      QATC_UNROLL
      for (int pixel = 0; pixel < kMaskedLoads; ++pixel)
        bytes = hn::MaskedLoadOr(bytes, inside_[pixel][i], kU8, tap(i + pixel));
      // Left alone, GCC loads them again for each shuffle.
      taps[i] = in_turn(bytes);
    }
    QATC_UNROLL
    for (int i = 0; i < Stride; ++i) prefetch(tap(0), ahead_ + i * kBytes);
    return words_of_taps(taps);
  }

 private:
  static constexpr int kMaskedLoads = IsMasked ? Stride : 0;  ///< For each tap.

  const uint32_t* padding_;
  const uint8_t* left_;  ///< The left tap, in row 0.
  int64_t channels_, row_bytes_, ahead_, end_, row_;
  hn::Mask<decltype(kU8)> inside_[Stride][3];
};

/// The weights and terms of one column, and the sums of two of its windows.
class FlatWindows {
 public:
  /// Neighbouring columns often have the same slot, whose weights then stay in their registers.
  HWY_INLINE void load(const FlatDepthwiseArgs& args, int64_t slot) {
    if (bias_ == args.out.bias + slot) return;
    bias_ = args.out.bias + slot;
    multipliers_ = args.out.multipliers + slot;
    const std::byte* const weights = opaque(args.weights + 12 * slot);
    for_each_constant<12>([&](auto i) HWY_ATTR {
      if constexpr (i < 4) {
        top_weights_[i] = finished(load_words(weights + i * kBytes));
      } else {
        registers_.load<weights_of(0) + i>(weights + i * kBytes);
      }
    });
  }

  /// Starts a window with its top row.
  template <int Window>
  HWY_INLINE void start(const BlockWords& words) {
    bias_ = opaque(bias_);
    for_each_constant<4>([&](auto i) HWY_ATTR {
      registers_.load<sums_of(Window) + i>(bias_ + i * kLanes);
      registers_.step<sums_of(Window) + i>(words[i], top_weights_[i]);
    });
  }

  template <int Window, int Row>
  HWY_INLINE void add(const BlockWords& words) {
    for_each_constant<4>([&](auto i) HWY_ATTR {
      registers_.step<sums_of(Window) + i, weights_of(Row) + i>(words[i]);
    });
  }

  template <int Window>
  HWY_INLINE Floats totals() const {
    Floats all;
    for_each_constant<4>(
        [&](auto i) HWY_ATTR { all.part[i] = registers_.as_floats<sums_of(Window) + i>(); });
    return all;
  }

  HWY_INLINE Floats scale(Floats x) {
    multipliers_ = opaque(multipliers_);
    QATC_UNROLL
    for (int i = 0; i < 4; ++i)
      x.part[i] = hn::Mul(x.part[i], hn::LoadU(kF32, multipliers_ + i * kLanes));
    return x;
  }

 private:
  // The first of four reserved registers. The top row's weights have none.
  static constexpr int sums_of(int window) { return 4 * window; }
  static constexpr int weights_of(int row) { return 4 + 4 * row; }

  const int32_t* bias_ = nullptr;
  const float* multipliers_ = nullptr;
  I32 top_weights_[4]{};
  ReservedRegisters<16> registers_;
};

/// A row is interleaved a step before it is multiplied. Otherwise the steps from a load to its
/// store are so many that those which wait fill the CPU's queues.
template <int Stride, bool HasTable, bool IsMasked>
HWY_INLINE void flat_column(const FlatDepthwiseArgs& args, const Narrower& narrow,
                            const uint8_t* table, const FlatColumn& column, FlatWindows& windows) {
  FlatRows<Stride, IsMasked> rows(args, column);
  uint8_t* out = as<uint8_t>(args.out.data) + column.output;
  const int64_t step = args.out.stride;
  int64_t left = args.out_rows;
  // Only a masked column can reach past the end of the output's row.
  const int64_t width = IsMasked ? step - column.output : kBytes;

  // The older window has two rows. With stride 1, the newer has one.
  windows.start<0>(rows.next());
  BlockWords words = rows.next();
  windows.add<0, 1>(words);
  if constexpr (Stride == 1) windows.start<1>(words);
  words = rows.next();
  // Writes one output, and says whether any is left.
  const auto advance = [&](auto older) HWY_ATTR {
    windows.add<older, 2>(words);
    const Floats done = windows.totals<older>();
    if (HWY_LIKELY(--left != 0)) {
      if constexpr (Stride == 1) windows.add<1 - older, 1>(words);
      if (HWY_LIKELY(Stride == 2 || left != 1)) windows.start<older>(words);
      if constexpr (Stride == 2) windows.add<older, 1>(rows.next());
      words = rows.next();
    }
    const U8 bytes = narrow.small_within_lanes(windows.scale(done));
    store_some(HasTable ? fastest_look_up(table, bytes) : bytes, kU8, out, width);
    out = opaque(out + step);
    return left != 0;
  };
  // With stride 1 the two trade places with each output.
  while (advance(Constant<0>()) && (Stride == 2 || advance(Constant<1>()))) {
  }
}

template <int Stride, bool HasTable>
HWY_FLATTEN HWY_NOINLINE void flat_columns(const FlatDepthwiseArgs& args, const uint8_t* table) {
  const Narrower narrow(args.out.epilogue->stage);
  FlatWindows windows;
  for (const FlatColumn& column : args.columns) {
    windows.load(args, column.slot);
    column.is_masked ? flat_column<Stride, HasTable, true>(args, narrow, table, column, windows)
                     : flat_column<Stride, HasTable, false>(args, narrow, table, column, windows);
  }
}

template <int Stride>
void flat_depthwise_with(const FlatDepthwiseArgs& args) {
  const std::vector<PostOp>& ops = args.out.epilogue->post_ops;
  ops.empty() ? flat_columns<Stride, false>(args, nullptr)
              : flat_columns<Stride, true>(args, std::get<Table>(ops[0]).data());
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
