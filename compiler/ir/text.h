// The text form, one node a line:
//
//   %0 = input() {name="x"} : float32[?,3,?,?]
//   %1 = relu(%0) : float32[?,3,?,?] at ["layer1.relu"] "resnet.py:94"
//   output(%1)
//
// When parsing, any word may follow `%`, and a type that can be inferred may be left out.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/ir/graph.h"

namespace qatc::ir {

/// Which constants are printed with their values.
enum class Values : uint8_t {
  All,
  Brief,    ///< Small ones, and every int32 bias.
  Unnamed,  ///< Those that are no module's parameter or buffer.
};

std::string print(const Graph& graph, Values values = Values::All);

/// Reads and verifies a graph. An Error names the line.
Graph parse(std::string_view text);

/// The number of each node, as `print` gives it.
llvm::DenseMap<const Node*, int32_t> number_nodes(const Graph& graph);

/// The elements of a tensor, with commas between them.
std::string print_elements(const Tensor& tensor);

}  // namespace qatc::ir
