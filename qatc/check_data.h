#pragma once

#include "compiler/ir/graph.h"
#include "qatc/data/dataset.h"

namespace qatc {

/// Warns if the data is unlike what the model was trained on. It compares the data with the running
/// statistics of the first batch norm. A model without one gets a warning only for pixels from 0 to
/// 255.
void warn_of_unlikely_data(const ir::Graph& prepared, const data::Dataset& data);

}  // namespace qatc
