#pragma once

#include "compiler/eval/script_module.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// The string attribute in which such a module carries its graph, without the weights, for dumps.
constexpr const char* kInt8GraphAttribute = "qatc_int8_graph";

/// A converted graph as a TorchScript module of PyTorch's own `quantized::` ops. Its results are
/// close to the runtime's, not equal: see docs/export.md.
eval::ScriptModule to_int8_module(const ir::Graph& graph);

}  // namespace qatc::backend
