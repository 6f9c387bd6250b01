#pragma once

#include "compiler/ir/graph.h"

namespace qatc::backend {

/// A converted graph as a serialized ONNX model in QDQ form: each int8 op is its float op between
/// DequantizeLinear and QuantizeLinear. Ops that ONNX has no form of are one Error that names them.
/// `dynamic_size` leaves the inputs' other extents free too, where the graph allows.
std::string to_onnx(const ir::Graph& graph, bool dynamic_size = false);

}  // namespace qatc::backend
