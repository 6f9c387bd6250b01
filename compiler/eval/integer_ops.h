#pragma once

#include "compiler/ir/graph.h"

namespace qatc::eval {

Tensor quantize(const Tensor& values, const Quantization& q);
Tensor dequantize(const Tensor& integers, const Quantization& q);

/// The value of a node in its quantized form, to the bit.
Tensor evaluate_quantized(const ir::Node& node, std::span<const Tensor> operands);

}  // namespace qatc::eval
