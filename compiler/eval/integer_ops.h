#pragma once

#include "compiler/ir/graph.h"

namespace qatc::eval {

Tensor quantize(const Tensor& values, const Quantization& q);
Tensor dequantize(const Tensor& integers, const Quantization& q);

/// Quantizes and dequantizes an activation.
Tensor round_to(const Tensor& values, const Quantization& q);

/// The int32 sums of a quantized conv, linear or matmul, with the bias.
Tensor accumulators(const ir::Node& node, std::span<const Tensor> operands);

/// The value of a node in its quantized form, to the bit.
Tensor evaluate_quantized(const ir::Node& node, std::span<const Tensor> operands);

}  // namespace qatc::eval
