#pragma once

#include "compiler/ir/graph.h"
#include "qatc/data/dataset.h"

namespace qatc {

/// Warns if the data is unlike what the model was trained on. The witness is the first batch norm
/// of the prepared graph. Without one, images from 0 to 255 are suspect.
void warn_of_unlikely_data(const ir::Graph& prepared, const data::Dataset& data);

}  // namespace qatc
