#pragma once

#include "qatc/tuning/gradient_statistics.h"
#include "qatc/tuning/statistics.h"

namespace qatc::tuning {

/// Gives each marker the range that changes the model's outputs least. An observer sees only the
/// values, so it clips rare ones even if they decide the answer.
/// Returns whether it changed any.
bool search_ranges(ir::Graph& graph, const GradientStatistics& gradients);

/// Moves each range towards one that will clip no new data, for as long as the noise that this adds
/// is below `allowance` of the model's. A rare peak can matter far more than any sample has shown,
/// while the price of a coarser step is known well.
void widen_ranges(ir::Graph& graph, const GradientStatistics& gradients,
                  const Statistics& statistics, double allowance);

}  // namespace qatc::tuning
