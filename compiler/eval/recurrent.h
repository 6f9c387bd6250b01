#pragma once

#include "compiler/ir/graph.h"

namespace qatc::eval {

/// The value of a quantized `recurrent` node, to the bit.
Tensor evaluate_recurrent(const ir::Node& node, std::span<const Tensor> operands);

}  // namespace qatc::eval
