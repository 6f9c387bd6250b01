// The product of two activations. Neither is pair-safe, so uint8 is centred and widened to int16.
#pragma once

#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

/// Dense [rows, depth] matrices times dense [depth, columns] ones.
struct MatMul {
  int64_t rows, depth, columns;
  /// For each matrix of the result, which one of each input.
  std::vector<std::array<int64_t, 2>> pairs;
  bool is_float = false;
  std::array<int32_t, 2> zero_points{};
  float multiplier = 1;
  Epilogue epilogue;  ///< Quantized or Float.
};

Job plan_matmul(MatMul product, const Kernels& kernels, int64_t threads);

}  // namespace qatc::runtime
