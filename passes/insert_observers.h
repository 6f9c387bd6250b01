#pragma once

#include "compiler/ir/graph.h"
#include "passes/config.h"

namespace qatc::passes {

/// Makes a PrecisionAssignment, and marks each place where the int8 model will round. The numbers
/// do not change.
///
///   conv2d(relu(x))  ->  conv2d(observe(relu(x), range, histogram)) {weight_bits=8}
///
/// Only int8 ops read the marked value; an output or a float op keeps the unrounded one. The state
/// of each observer is new constants, which become buffers of the prepared module. A layer that
/// rounds each token needs no range; a linear one gets an observer of its input's mean.
void insert_observers(ir::Graph& graph, const QConfigMapping& mapping);

/// The same for training, with `fake_quant` nodes, which round once they have seen data. Weights
/// and biases need no node: a layer with `weight_bits` is trained on its rounded ones, and
/// one with `token_bits` on its rounded tokens.
void insert_fake_quant(ir::Graph& graph, const QConfigMapping& mapping);

}  // namespace qatc::passes
