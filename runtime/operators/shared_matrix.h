#pragma once

#include "runtime/base/fork.h"
#include "runtime/base/type.h"
#include "runtime/kernels/packed_matrix.h"

namespace qatc::runtime {

/// A weight matrix, for all the layers that multiply by it, as the steps of an unrolled loop do. It
/// is packed when a plan first needs it, and then lets go of the plain weights.
class SharedMatrix {
 public:
  /// Its rows are cut into `parts` matrices of one size.
  SharedMatrix(Tensor weight, const Type& type, int64_t parts, int32_t token_bits,
               const Kernels& kernels, WeightPool& pool);

  std::span<const PackedMatrix> packed();

 private:
  Tensor weight_;
  std::vector<float> scales_;
  int64_t parts_;
  int32_t token_bits_;
  const Kernels& kernels_;
  WeightPool& pool_;
  ForkSafeMutex mutex_;
  std::vector<PackedMatrix> packed_;
};

}  // namespace qatc::runtime
