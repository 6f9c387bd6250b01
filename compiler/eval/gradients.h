#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace qatc::eval {

/// What one pass forwards and one backwards found at a node.
struct Derivatives {
  std::vector<Tensor> operands;
  std::vector<Tensor> by_operand;  ///< Through this use alone. Empty where no gradient arrives.
  Tensor by_result;                ///< Before the node's own ReLU or ReLU6.
};

/// Gives a tensor of the same shape for each output; for one that is no float it may be any.
using Seeds = std::function<std::vector<Tensor>(std::span<const Tensor> outputs)>;

/// Runs a graph in float, with its markers off, and differentiates the sum of outputs times seeds.
/// `visit` sees each node that has a gradient, last to first.
void differentiate(const ir::Graph& graph, std::span<const Tensor> inputs, const Seeds& seeds,
                   const std::function<void(const ir::Node&, const Derivatives&)>& visit);

}  // namespace qatc::eval
