// A convolution that leaves out the inputs which are zero, as half or more are after a ReLU.
//
// A dot product takes four inputs at once, and four neighbours are seldom all zero. So it takes the
// next four nonzero inputs of one pixel, whichever they are, and interleaves their rows of weights
// into words on the spot. That is two shuffles for each multiplication.
#pragma once

#include <numeric>

#include "runtime/kernels/simd/nonzero_lists.h"
#include "runtime/kernels/simd/sparse_panel.h"
#include "runtime/kernels/simd/writer.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Computes the outputs of one panel's width, which are `Vectors` vectors of bytes from `channel`
/// on. No two pixels have the same list, so a register tile is one pixel, and the sums wait in
/// memory.
template <int Vectors>
class SparseOutputs {
 public:
  static HWY_NOINLINE void compute(const SparseArgs& args, const SparseScratch& scratch,
                                   const Writer& writer, WeightsAhead& ahead, int64_t channel) {
    SparseOutputs outputs(args, scratch, writer, channel);
    for (const SparseSweep& sweep : args.sweeps) outputs.add(sweep, ahead);
    outputs.write_until(outputs.pixels_);
  }

 private:
  /// The pixels that are written together, while their sums are in the first-level cache.
  static constexpr int64_t kRun = 16;
  using Sums = I32[Vectors][4];

  HWY_INLINE SparseOutputs(const SparseArgs& args, const SparseScratch& scratch,
                           const Writer& writer, int64_t channel)
      : args_(args),
        scratch_(scratch),
        writer_(writer),
        channel_(channel),
        list_step_(args.stride[1]),
        pixels_((args.end_row - args.first_row) * args.out_width) {}

  HWY_INLINE void add(const SparseSweep& sweep, WeightsAhead& ahead) {
    const SparseArgs& a = args_;
    const int64_t top = std::max(sweep.first[0], a.first_row);
    const int64_t bottom = std::min(sweep.end[0], a.end_row);
    const int64_t right = std::min(sweep.end[1], a.out_width);
    const int64_t lists = std::max<int64_t>(bottom - top, 0) * (right - sweep.first[1]);
    const bool is_first = &sweep == &a.sweeps.front();
    const bool is_last = &sweep == &a.sweeps.back();
    bias_ = is_first && lists == pixels_ ? a.out.bias + channel_ : nullptr;
    if (is_first && !bias_) fill_with_bias();
    if (lists == 0) return;
    for (int b = 0; b < Vectors; ++b)
      fill_panel(a, sweep, channel_ + b * kBytes, scratch_.panel + b * kBytes);
    const int64_t bytes_ahead = ceil_div(4 * words_of(a, sweep) * kPanelOutputs, lists);
    prefetches_ = ceil_div(bytes_ahead, kCacheLine);
    prefetch_step_ = ceil_div(bytes_ahead, prefetches_);

    for (int64_t y = top; y < bottom; ++y) {
      const int64_t listed_row =
          sweep.part * (a.bottom - a.top) + y * a.stride[0] + sweep.offset[0] - a.top;
      for (int64_t x = sweep.first[1]; x < right; x += kRun) {
        const int64_t list = listed_row * a.width + x * a.stride[1] + sweep.offset[1];
        const int64_t pixel = (y - a.first_row) * a.out_width + x;
        const int64_t count = std::min(kRun, right - x);
        if (is_last && a.out.residual) prefetch_residuals(pixel, count);
        add_lists(scratch_.starts + list, sums_of(0, pixel), count,
                  ahead.take(count * bytes_ahead));
        if (is_last) write_until(pixel + count);
      }
    }
  }

  HWY_INLINE int32_t* sums_of(int vector, int64_t pixel) const {
    return scratch_.sums + (vector * pixels_ + pixel) * kBytes;
  }

  HWY_INLINE void fill_with_bias() const {
    for (int b = 0; b < Vectors; ++b) {
      for (int64_t pixel = 0; pixel < pixels_; ++pixel)
        std::memcpy(sums_of(b, pixel), args_.out.bias + channel_ + b * kBytes, 4 * kBytes);
    }
  }

  HWY_INLINE void prefetch_residuals(int64_t first, int64_t count) const {
    for (int64_t pixel = first; pixel < first + count; ++pixel) {
      QATC_UNROLL
      for (int b = 0; b < Vectors; ++b) writer_.prefetch_residual(pixel, channel_ + b * kBytes);
    }
  }

  /// Adds one list each to `count` pixels of a row.
  HWY_NOINLINE void add_lists(const int32_t* start, int32_t* to, int64_t count,
                              uintptr_t ahead) const {
    const uint8_t* const panel = scratch_.panel;
    ListReader list(scratch_, start[0]);
    for (;;) {
      // Read anew for each pixel, the members take no register from the inner loop.
      const SparseOutputs& own = *opaque(this);
      const int64_t vector_step = own.pixels_ * kBytes;
      Sums sums;
      QATC_UNROLL
      for (int b = 0; b < Vectors; ++b) {
        const int32_t* const from = own.bias_ ? own.bias_ + b * kBytes : to + b * vector_step;
        QATC_UNROLL
        for (int v = 0; v < 4; ++v) sums[b][v] = load_words(from + v * kLanes);
      }
      for (int64_t i = own.prefetches_; i > 0; --i, ahead += own.prefetch_step_)
        prefetch<Cache::Second>(ahead);
      for (const int64_t end = start[1]; list.at() != end;) add_word(panel, list, sums);
      QATC_UNROLL
      for (int b = 0; b < Vectors; ++b) {
        QATC_UNROLL
        for (int v = 0; v < 4; ++v)
          hn::Store(finished(sums[b][v]), kI32, to + b * vector_step + v * kLanes);
      }
      if (--count == 0) return;
      to += kBytes;
      start += own.list_step_;
      if (own.list_step_ > 1) list.seek(start[0]);
    }
  }

  static HWY_INLINE void add_word(const uint8_t* panel, ListReader& list, Sums& sums) {
    const I32 word = list.word();
    QATC_UNROLL
    for (int b = 0; b < Vectors; ++b) {
      U8 rows[4];
      QATC_UNROLL
      for (int i = 0; i < 4; ++i)
        rows[i] = in_turn(hn::Load(kU8, panel + list.row(i) + b * kBytes));
      if (b == Vectors - 1) list.advance();
      I32 weights[4];
      interleave_rows(rows, weights);
      QATC_UNROLL
      for (int v = 0; v < 4; ++v) sums[b][v] = PairSafeBytes::step(sums[b][v], word, weights[v]);
    }
  }

  HWY_INLINE void write_until(int64_t end) {
    while (written_ < end) {
      int64_t pixels[kRun];
      std::iota(pixels, pixels + kRun, written_);
      const int64_t count = std::min(end - written_, kRun);
      for (int b = 0; b < Vectors; ++b) {
        writer_.write<4>(reinterpret_cast<const I32*>(sums_of(b, written_)), pixels, count,
                         channel_ + b * kBytes);
      }
      written_ += count;
    }
  }

  const SparseArgs& args_;
  const SparseScratch& scratch_;
  const Writer& writer_;
  int64_t channel_, list_step_, pixels_;
  int64_t written_ = 0;
  // Of the present sweep.
  const int32_t* bias_ = nullptr;               ///< Null unless the sums start from it.
  int64_t prefetches_ = 0, prefetch_step_ = 0;  ///< With each list.
};

inline void sparse(const SparseArgs& args) {
  const SparseScratch scratch((args.bottom - args.top) * args.width, args.channels,
                              (args.end_row - args.first_row) * args.out_width, kLanes, kMostListed,
                              args.scratch);
  WeightsAhead ahead(args);
  list_nonzeros(args, scratch);
  const Writer writer(args.out, Order::Plain);
  for (int64_t channel = 0; channel < args.out.channels; channel += kPanelOutputs) {
    const auto compute = args.out.channels - channel > kBytes
                             ? SparseOutputs<kPanelVectors>::compute
                             : SparseOutputs<1>::compute;
    compute(args, scratch, writer, ahead, channel);
  }
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
