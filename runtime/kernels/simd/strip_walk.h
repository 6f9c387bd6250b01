#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// The window of a pixel, counted row by row.
HWY_INLINE const std::byte* window_of(const GemmArgs& args, int64_t pixel) {
  const Region& region = args.regions[0];
  return args.input + region.input + pixel / region.columns * args.row_step +
         pixel % region.columns * args.column_step;
}

/// Walks a region in strips of `Pixels` neighbours, of which a row has at least one. It leaves out
/// a row's last pixels if they make no whole strip.
template <int Pixels>
class StripWalk {
 public:
  HWY_INLINE explicit StripWalk(const GemmArgs& args)
      : args_(args), step_(Pixels * args.column_step) {
    start_row();
  }

  /// The window of the next strip's first pixel. After the last strip it starts again, so a kernel
  /// may read ahead.
  HWY_INLINE const std::byte* next() {
    const std::byte* const strip = next_;
    if (HWY_UNLIKELY(strip == last_in_row_)) {
      row_ = row_ + 1 < args_.regions[0].rows ? row_ + 1 : 0;
      start_row();
    } else {
      next_ = opaque(strip + step_);
    }
    return strip;
  }

 private:
  HWY_INLINE void start_row() {
    const Region& region = opaque(&args_)->regions[0];
    next_ = args_.input + region.input + row_ * args_.row_step;
    last_in_row_ = next_ + (region.columns / Pixels - 1) * step_;
  }

  const GemmArgs& args_;
  int64_t step_;
  int64_t row_ = 0;
  const std::byte *next_, *last_in_row_;
};

/// Walks a region whose rows are quads, `Pixels` at a time. After the last strip it stays there.
template <int Pixels>
class QuadWalk {
 public:
  HWY_INLINE explicit QuadWalk(const GemmArgs& args)
      : step_(kQuads * args.row_step),
        next_(args.input + args.regions[0].input),
        last_(next_ + (args.regions[0].rows / kQuads - 1) * step_) {}

  HWY_INLINE const std::byte* next() {
    return std::exchange(next_, next_ == last_ ? next_ : next_ + step_);
  }

 private:
  static constexpr int64_t kQuads = Pixels / kQuadPixels;

  int64_t step_;
  const std::byte *next_, *last_;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
