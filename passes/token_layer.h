#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Whether it is a linear layer whose input has a scale for each token. Its result is float.
inline bool is_token_layer(const ir::Node& node) {
  return node.is(ir::Op::Linear) && node.input().type().is_per_token();
}

}  // namespace qatc::passes
