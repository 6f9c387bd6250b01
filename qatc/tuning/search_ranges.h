#pragma once

#include "qatc/tuning/survey.h"

namespace qatc::tuning {

/// Gives each marker the range that changes the model's outputs least. An observer sees only the
/// values, so it clips a rare one that decides the answer, and spares one that nothing reads.
void search_ranges(ir::Graph& graph, const Survey& survey);

}  // namespace qatc::tuning
