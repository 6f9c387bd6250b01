#pragma once

#include "compiler/eval/script_module.h"
#include "compiler/ir/graph.h"

namespace qatc::frontend {

/// The string attribute in which a prepared module carries its graph, and the line that starts it.
/// Extra files would not survive `torch.jit.save`.
constexpr const char* kGraphAttribute = "qatc_graph";
constexpr std::string_view kGraphHeader = "# qatc prepared graph, version ";
constexpr int kGraphVersion = 4;

/// A prepared graph under its header, without the values of the constants that have names.
std::string to_text(const ir::Graph& graph);

/// The inverse, with those values from `state`.
ir::Graph import_prepared(std::string_view text, std::span<const eval::StateEntry> state);

bool is_prepared(const eval::ScriptModule& module);

/// The graph of a prepared module, with the values that its parameters and buffers have now.
ir::Graph import_prepared(const eval::ScriptModule& module);

}  // namespace qatc::frontend
