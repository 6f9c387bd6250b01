// The formulas of runtime/base/tokens.h on whole tensors. The evaluator holds a value that has a
// scale for each token as the floats that it is rounded from, and its users round those.
#pragma once

#include "compiler/ir/graph.h"

namespace qatc::eval {

/// Rows along the last axis, each rounded by its own range.
struct Tokens {
  Tensor integers;     ///< uint8
  Tensor scales;       ///< With a last extent of 1.
  Tensor zero_points;  ///< Likewise, and int32.

  static Tokens of(const Tensor& values, int32_t bits);
  Tensor dequantized() const;
};

/// `values` less `centre`, which is for their last axis.
Tensor centred_tokens(const Tensor& values, const std::optional<Tensor>& centre);

/// An operand of a layer that `rounds_tokens`, as its int8 form will see it. Only the input of a
/// convolution comes back as it is: each of its windows is rounded in another way.
Tensor round_operand(const ir::Node& layer, size_t index, const Tensor& values);

/// The int32 sums of a linear layer on tokens: of (q - zero point) * weight.
Tensor token_sums(const Tokens& tokens, const Tensor& weight);

/// Equation (16). `bias` may be null.
Tensor token_product(const Tokens& tokens, const Tensor& weight, const Quantization& q,
                     const Tensor* bias);

/// These two give the value of a node in its quantized form, to the bit.
Tensor evaluate_token_linear(const ir::Node& node, std::span<const Tensor> operands);
Tensor evaluate_attention(const ir::Node& node, std::span<const Tensor> operands);

}  // namespace qatc::eval
