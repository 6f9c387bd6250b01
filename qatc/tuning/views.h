#pragma once

#include <random>

#include "runtime/base/tensor.h"

namespace qatc::tuning {

/// Whether these inputs are one batch of images, of which there are other views.
bool has_views(std::span<const Tensor> inputs);

/// Each image mirrored or not, and turned, zoomed and moved a little. No label has to stay true, so
/// any view serves that brings a layer inputs of the usual kind.
Tensor random_view(const Tensor& images, std::mt19937_64& random);

}  // namespace qatc::tuning
