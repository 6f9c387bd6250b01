#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// Keeps in float the ops on values that 256 levels cannot hold, and gives each its reason:
///
///   spectra  a logarithm; a Fourier transform, which is a layer whose results are only squared
///            and summed; a filter bank, which is a layer that only a logarithm reads, or that
///            weighs powers by weights that are not negative
///   angles   a sine or cosine, and a product of few terms on the way to it, as positions by rates
///   masks    what a huge constant is added to or filled into, until something takes it out again
///
///   conv2d(log(linear(square(x), mel)))  ->  conv2d(log(linear(square(x), mel) {float}) {float})
///
/// The float numbers do not change.
void keep_wide_values(ir::Graph& graph);

/// Whether that pass has kept this node in float.
bool holds_wide_values(const ir::Node& node);

/// Notes that the data has shown this input to be a mask, which the graph cannot.
void mark_as_mask(ir::Graph& graph, ir::Node& input);

/// An additive mask holds values at least this far below 0.
constexpr float kMaskLevel = -1e4F;

}  // namespace qatc::passes
