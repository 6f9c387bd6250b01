#pragma once

#include "runtime/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// Says whether the product is uniform. If so, it finds where each word is in a window.
inline bool find_word_offsets(const GemmArgs& args, int32_t* offsets) {
  if (!args.is_uniform()) return false;
  for (const Segment& segment : args.regions[0].segments) {
    for (int i = 0; i < segment.words; ++i)
      offsets[segment.first_word + i] = segment.offset + 4 * i;
  }
  return true;
}

/// Walks the pixels of a region, row by row.
class PixelWalk {
 public:
  HWY_INLINE PixelWalk(const GemmArgs& args, const Region& region)
      : args_(args), columns_(region.columns), input_(region.input), pixel_(region.first_pixel) {}

  HWY_INLINE void take(int64_t count, const std::byte** inputs, int64_t* pixels) {
    const int64_t step = args_.column_step;
    if (x_ + count < columns_) {
      QATC_UNROLL
      for (int64_t i = 0; i < count; ++i) {
        inputs[i] = args_.input + input_ + (x_ + i) * step;
        pixels[i] = pixel_ + x_ + i;
      }
      x_ += count;
      return;
    }
    // This runs once a row, and has a copy for each height of each kind of tile.
    QATC_KEEP_LOOP
    for (int64_t i = 0; i < count; ++i) {
      inputs[i] = args_.input + input_ + x_ * step;
      pixels[i] = pixel_ + x_;
      const bool wraps = ++x_ == columns_;
      x_ = wraps ? 0 : x_;
      input_ += wraps ? args_.row_step : 0;
      pixel_ += wraps ? args_.out_width : 0;
    }
  }

 private:
  const GemmArgs& args_;
  int64_t columns_;
  int64_t input_, pixel_;  // Of the present row's first pixel.
  int64_t x_ = 0;
};

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
