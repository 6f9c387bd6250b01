#pragma once

#include "compiler/ir/graph.h"

namespace qatc::backend {

/// The shapes of the inputs of an ONNX file. The batch is dynamic unless the graph takes one size
/// alone. A float input has its example's other extents, because OpenVINO's int8 passes get some
/// graphs wrong without them; with `dynamic_size`, only those that the graph cannot do without.
std::vector<Shape> onnx_input_shapes(const ir::Graph& graph, bool dynamic_size);

}  // namespace qatc::backend
