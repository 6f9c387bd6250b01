#pragma once

#include "qatc/measure/probe.h"

namespace qatc::tuning {

/// Moves the spread between the channels of tokens into the weights that read them (SmoothQuant,
/// Xiao et al., 2023), wherever that lowers those layers' own error on some of `batches`. The float
/// model stays the same. Returns whether anything changed.
///
///   linear(x, w) {token_bits=8}  ->  linear(x * g, w / g) {token_bits=8}
bool smooth_tokens(ir::Graph& graph, const measure::Batches& batches);

}  // namespace qatc::tuning
