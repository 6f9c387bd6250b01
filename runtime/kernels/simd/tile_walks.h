// Where the words of a pipelined tile are. A tile is `Rows` pixels in a run, and a walk stands at
// one word of one tile.
#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// For a pointwise layer: one row of pixels, whose words follow each other. It needs no table,
/// which matters because on Zen 5 a scalar load holds up the vector loads around it.
template <int Rows>
class PointwiseWalk {
 public:
  HWY_INLINE PointwiseWalk(const GemmArgs& args, const int32_t* offsets)
      : input_(args.input + args.regions[0].input + offsets[0]), step_(args.column_step) {}

  /// `row` may be `Rows`, for the pixel after the tile.
  HWY_INLINE const std::byte* word(int row, int64_t ahead) const {
    return input_ + row * step_ + 4 * ahead;
  }

  /// It grows by 4 with each word.
  HWY_INLINE const std::byte* position() const { return input_; }
  HWY_INLINE void skip_words(int64_t count) { input_ = opaque(input_ + 4 * count); }
  HWY_INLINE void skip_pixels(int64_t count) { input_ = opaque(input_ + count * step_); }

 private:
  const std::byte* input_;
  int64_t step_;
};

/// The same for any windows. A tile may go on in the next row, but not in the one after.
template <int Rows>
class WindowWalk {
 public:
  HWY_INLINE WindowWalk(const GemmArgs& args, const int32_t* offsets)
      : offsets_(offsets),
        step_(args.column_step),
        columns_(args.regions[0].columns),
        gap_(args.row_step - columns_ * step_),
        left_(columns_) {
    QATC_UNROLL
    for (int r = 0; r < Rows; ++r) windows_[r] = args.input + args.regions[0].input + r * step_;
  }

  /// The pixel after the last tile never starts a row, as no row is that short.
  HWY_INLINE const std::byte* word(int row, int64_t ahead) const {
    return (row < Rows ? windows_[row] : windows_[Rows - 1] + step_) + offsets_[ahead];
  }

  HWY_INLINE const std::byte* position() const {
    return reinterpret_cast<const std::byte*>(offsets_);
  }
  HWY_INLINE void skip_words(int64_t count) { offsets_ += count; }

  HWY_INLINE void skip_pixels(int64_t count) {
    int64_t advance = count * step_;
    if (left_ -= count; HWY_UNLIKELY(left_ <= 0)) {
      left_ += columns_;
      advance += gap_;
    }
    windows_[0] = opaque(windows_[0] + advance);
    if (HWY_LIKELY(left_ >= Rows)) {
      QATC_UNROLL
      for (int r = 1; r < Rows; ++r) windows_[r] = opaque(windows_[r - 1] + step_);
    } else {
      QATC_UNROLL
      for (int r = 1; r < Rows; ++r)
        windows_[r] = windows_[r - 1] + step_ + (r == left_ ? gap_ : 0);
    }
  }

 private:
  const std::byte* windows_[Rows];
  const int32_t* offsets_;
  int64_t step_, columns_;
  int64_t gap_;   ///< From the end of a row to the next.
  int64_t left_;  ///< In the row, from the tile's first pixel on.
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
