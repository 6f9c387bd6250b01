#pragma once

#include "qatc/measure/probe.h"

namespace qatc::tuning {

/// To what share of itself the error of a layer must fall, for each way of giving it a new basis.
struct TokenThresholds {
  double in_norm;        ///< Gains that a layer norm takes into its own cost no time.
  double rotated;        ///< A Hadamard transform mostly runs in the pass that rounds the tokens.
  double rotated_large;  ///< The same before the layers of `is_large_token_layer`.
  double multiplied;     ///< Other gains are a pass of their own. With 0 they are not tried.
};

/// Evens out the channels of tokens before they are rounded, wherever that lowers their readers'
/// own error on some of `batches`. The float model stays the same. Returns whether anything
/// changed.
///
///   linear(x, w) {token_bits=8}  ->  linear(x * g, w / g) {token_bits=8}
///                                or  linear(hadamard(x, g), hadamard(w, 1 / (16 g))) {token_bits=8}
///   embedding(i, w)              ->  hadamard(embedding(i, hadamard(w, 1 / 16)), 1)
bool smooth_tokens(ir::Graph& graph, const measure::Batches& batches, TokenThresholds thresholds);

}  // namespace qatc::tuning
