#pragma once

#include "compiler/ir/graph.h"
#include "passes/config.h"
#include "passes/purpose.h"

namespace qatc::passes {

/// Makes one op of attention, wherever the settings allow a scale for each token. The numbers
/// change by float rounding alone, but that a query which sees no key gives zeros.
///
///   matmul(dropout(softmax(matmul(q, k.mT) * s + bias)), v)  ->  attention(q, k, v, s, bias)
///
/// The scores may be scaled, added to and masked any number of times, and the query and the key
/// may be scaled beforehand. A factor for each head goes to the query. Where the scores are
/// reshaped to regroup the heads, the query, the key and the value are instead.
void fuse_attention(ir::Graph& graph, const QConfigMapping& mapping, Purpose purpose);

}  // namespace qatc::passes
