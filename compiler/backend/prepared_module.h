#pragma once

#include "compiler/eval/script_module.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// An ordinary TorchScript module that runs a prepared graph and carries it as text. It has a copy
/// of `state`, the float model's, under the same names; its own state is under `qatc.`.
///
/// For `training`, batch norms and dropout follow the module's mode, and `fake_quant` nodes and
/// chosen weights are rounded. Otherwise it always runs as in eval mode, and observes.
eval::ScriptModule to_prepared_module(const ir::Graph& graph, std::vector<eval::StateEntry> state,
                                      bool training);

}  // namespace qatc::backend
