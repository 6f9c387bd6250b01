#pragma once

#include "compiler/ir/graph.h"

namespace qatc::ir {

/// The value of a `size::of` or a `size::arithmetic`, if it is the same for all inputs.
std::optional<int64_t> known_size(const NodeSpec& spec);

/// The graph for inputs of these shapes, in which extents may still be dynamic. The sizes that
/// follow from them are constants, and their checks are gone. Shapes that it refuses are an Error.
Graph specialized(const Graph& graph, std::span<const Shape> inputs);

}  // namespace qatc::ir
