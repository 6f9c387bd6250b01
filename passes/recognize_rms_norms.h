#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Makes one op of an RMS norm over the last axis that is spelled out in float arithmetic, as in T5
/// and Llama. The numbers change by float rounding alone.
///
///   x * rsqrt(mean(x * x) + eps) * gamma  ->  layer_norm(x, gamma) {rms=1}
void recognize_rms_norms(ir::Graph& graph);

}  // namespace qatc::passes
