// A linear layer whose input has a scale for each token. Its sums are exact, and it gives float.
#pragma once

#include "runtime/kernels/packed_matrix.h"

namespace qatc::runtime {

/// What follows the product, in this order.
struct TokenLayer {
  AlignedVector<float> bias;  ///< From PackedMatrix::padded.
  Interval interval;
  std::optional<Unary> function;
  bool has_residual = false;
};

/// The job's inputs are the tokens and, if there is one, the residual. It refers to `weight` and
/// `layer`.
Job plan_token_linear(const PackedMatrix& weight, const TokenLayer& layer, const Kernels& kernels,
                      int64_t tokens, int64_t threads);

}  // namespace qatc::runtime
