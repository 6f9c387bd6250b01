#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Turns what each observer has seen into one fixed range. From here on the activations are
/// rounded.
///
///   observe(x, range, histogram)     ->  fake_quant(x, chosen range)
///   fake_quant(x, range, state...)   ->  fake_quant(x, range)
///
/// A range that has seen no data, or NaN, is an Error.
void choose_ranges(ir::Graph& graph);

}  // namespace qatc::passes
