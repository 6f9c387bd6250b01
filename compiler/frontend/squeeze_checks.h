#pragma once

#include "compiler/frontend/recording.h"

namespace qatc::frontend {

/// `squeeze()` drops every axis that happens to be 1, but a graph's values have one rank for all
/// inputs. That mostly gives the same numbers, as for a batch of one in `fc(pool(x).squeeze())`.
/// This imports the model again with each input axis at 1, and adds a `size::check` that refuses
/// the shape wherever the numbers could differ.
///
/// `import_at` imports the same model with other inputs.
void check_squeezes(Recording& recording, std::span<const Tensor> example,
                    const std::function<ir::Graph(std::vector<Tensor>)>& import_at);

}  // namespace qatc::frontend
