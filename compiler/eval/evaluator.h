// Interprets IR of any stage, in eval mode. Float ops run on LibTorch; quantized ones follow the
// formulas of runtime/base/arithmetic.h, and share no loop with the runtime's kernels.
#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace qatc::eval {

/// The value of one node. An operand that is left out may be any tensor.
Tensor evaluate(const ir::Node& node, std::span<const Tensor> operands);

using Visitor = std::function<void(const ir::Node&, const Tensor&)>;

/// The outputs of a graph. `visit` sees every value on the way.
std::vector<Tensor> evaluate(const ir::Graph& graph, std::span<const Tensor> inputs,
                             const Visitor& visit = {});

}  // namespace qatc::eval
