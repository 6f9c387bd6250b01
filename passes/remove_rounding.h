#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Turns a prepared graph back into the float model, which is what int8 is measured against.
///
///   conv2d(fake_quant(x, range), w) {weight_bits=8}  ->  conv2d(x, w)
void remove_rounding(ir::Graph& graph);

/// The same for just the markers that have seen no data, and the layers that read them. Training
/// leaves such markers where the model runs a layer in eval mode alone. Returns their places.
std::vector<std::string> remove_unobserved(ir::Graph& graph);

}  // namespace qatc::passes
