// The kernel tester holds every instruction set to the bits of the scalar reference.
#pragma once

#include "runtime/kernels/isa.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::runtime {

/// The vector kernels that this program can run. It says which it skips, and fails if that is all.
std::vector<const Kernels*> kernels_under_test();

/// A copy of a tensor that ends at a page which may not be touched, so that a kernel which strays
/// past its buffer crashes even without a sanitizer.
Tensor fenced(const Tensor& tensor);

inline OutputStage random_stage(test::Random& random) {
  const auto top = static_cast<int32_t>(random.pick({255, 255, 255, 15, 3}));
  const auto zero_point = static_cast<int32_t>(random.integer(0, top));
  return {zero_point, random.chance(0.3F) ? zero_point : 0, top};
}

}  // namespace qatc::runtime
