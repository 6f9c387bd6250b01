// Small questions about tensors, for finding out how a model treats an axis by running it.
#pragma once

#include "runtime/base/geometry.h"

namespace qatc::eval {

/// The entries at `positions` along one axis.
Tensor take(const Tensor& tensor, int64_t axis, const Ints& positions);

/// Whether the elements are the same but for the order of float sums. Shapes are not compared.
bool nearly_equal(const Tensor& a, const Tensor& b);

}  // namespace qatc::eval
