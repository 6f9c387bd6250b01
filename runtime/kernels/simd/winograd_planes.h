// Where the transformed inputs of a Winograd convolution lie. A plane has one coefficient of every
// tile of a run.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

/// With 32 registers a plane is [vector of inputs][tile], so that one address serves a tall
/// register tile. With 16 it is [tile][vector of inputs]: a short register tile reads so many
/// inputs that they must be fetched ahead, and that is fastest in one stream.
class PlaneLayout {
 public:
  HWY_INLINE explicit PlaneLayout(const WinogradArgs& args)
      : outer_bytes_(kBytes * (kHas32Registers ? args.tile_count
                                               : ceil_div(winograd_words(args.channels), kLanes))) {
  }

  HWY_INLINE int64_t tile_bytes() const { return kHas32Registers ? kBytes : outer_bytes_; }
  HWY_INLINE int64_t vector_bytes() const { return kHas32Registers ? outer_bytes_ : kBytes; }

 private:
  int64_t outer_bytes_;
};

/// Where a coefficient's correction is among a tile's: in the order that the transform makes them.
HWY_INLINE int32_t correction_place(int32_t coefficient, int32_t side) {
  return coefficient % side * side + coefficient / side;
}

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
