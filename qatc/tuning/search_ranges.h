#pragma once

#include "qatc/tuning/survey.h"

namespace qatc::tuning {

/// Gives each marker the range that changes the model's outputs least. An observer sees only the
/// values, so it clips rare ones even if they decide the answer.
/// Returns whether it changed any.
bool search_ranges(ir::Graph& graph, const Survey& survey);

}  // namespace qatc::tuning
