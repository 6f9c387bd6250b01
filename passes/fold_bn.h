#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Folds frozen batch norms into weights, by equation (12). The numbers change by float rounding.
///
///   conv2d_bn(x, w, b, gamma, beta, mean, variance)  ->  conv2d(x, w * gain, shift)
///   batch_norm(x, gamma, beta, mean, variance)       ->  affine(x, gain, shift)
void fold_bn(ir::Graph& graph);

}  // namespace qatc::passes
