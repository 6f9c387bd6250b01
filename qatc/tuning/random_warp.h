#pragma once

#include <random>

#include "runtime/base/tensor.h"

namespace qatc::tuning {

/// Whether these inputs are one batch of images, which can be warped.
bool can_warp(std::span<const Tensor> inputs);

/// Each image mirrored or not, and turned, zoomed and moved a little. Fitting uses no labels, so
/// the result only has to give the layers typical inputs.
Tensor random_warp(const Tensor& images, std::mt19937_64& random);

}  // namespace qatc::tuning
