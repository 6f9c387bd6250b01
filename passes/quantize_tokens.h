#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Rounds the input of each linear layer that has `token_bits`, and gives attention its int8 form.
/// The numbers change by that rounding. The centre is put back through the bias.
///
///   linear(x, w, b) {token_bits=8, token_centre=c}
///     ->  linear(dequantize(quantize(x, c) : uint8<scale=per_token>), w, b + w @ c)
///
/// Layers with one input share its quantize.
void quantize_tokens(ir::Graph& graph);

}  // namespace qatc::passes
