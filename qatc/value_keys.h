#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/ir/graph.h"

namespace qatc {

/// A key for each layer and marker of a prepared or folded graph, by which it is found in the graph
/// that other settings give for the same model. It follows from the float ops up to that place. So
/// where the settings change those, as by fusing attention or not, no later key matches.
llvm::DenseMap<const ir::Node*, uint64_t> value_keys(const ir::Graph& graph);

}  // namespace qatc
