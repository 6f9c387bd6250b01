#pragma once

#include "compiler/eval/module_spec.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// An ordinary TorchScript module that runs a prepared graph and carries it as text. It has a copy
/// of `state`, the float model's, under the same names; its own state is under `qatc.`, and starts
/// afresh where `state` lacks it.
///
/// For `training`, batch norms and dropout follow the module's mode, and `fake_quant` nodes and
/// chosen weights are rounded. Otherwise it always runs as in eval mode, and observes.
eval::ScriptModule to_prepared_module(const ir::Graph& graph, std::vector<eval::StateEntry> state,
                                      bool training);

/// The methods of that module, for a graph whose constants all have names. They call the functions
/// of fake_quant.py, and are Python as much as TorchScript.
std::string prepared_methods(const ir::Graph& graph, bool training);

}  // namespace qatc::backend
