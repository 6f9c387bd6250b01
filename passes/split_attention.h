#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Spells an attention that stays float in the ops that the runtime has float kernels for. The
/// numbers change by float rounding alone.
///
///   attention(q, k, v, s, bias)  ->  matmul(softmax(matmul(q, k.mT) * s + bias), v)
void split_attention(ir::Graph& graph);

}  // namespace qatc::passes
