#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Where only the first or the last few tokens of a value are read, as by a classifier's head,
/// computes no others. That reaches back to the queries of the last attention. No bit changes.
///
///   linear(attention(q, k, v))[:, 0]  ->  linear(attention(q[:, :1], k, v))[:, 0]
///
/// Ops with static ranges are left alone, since a slice could part them from their post-ops.
void skip_unread_tokens(ir::Graph& graph);

}  // namespace qatc::passes
