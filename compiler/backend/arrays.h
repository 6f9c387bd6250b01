#pragma once

#include <variant>

#include "compiler/ir/graph.h"

namespace qatc::backend {

struct NamedArray {
  std::string name;
  std::variant<Tensor, std::string, std::vector<std::string>> value;
};

/// All that it takes to compute a converted graph, in the layout of docs/integers.md.
std::vector<NamedArray> to_arrays(const ir::Graph& graph);

}  // namespace qatc::backend
