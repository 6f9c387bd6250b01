// Where the Python package rounds. It runs the user's own `forward`, and sees each call of a torch
// function. A *site* is such a call that has something to observe or to round.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/frontend/recording.h"

namespace qatc::backend {

/// The graph to prepare. What came from a call that the package cannot see stays float in it.
ir::Graph graph_for_sites(const frontend::Recording& recording);

/// The observers and the sites of that graph, once it is prepared. python/qatc/_sites.py says what
/// each field means.
nlohmann::json to_sites(const frontend::Recording& recording, const ir::Graph& prepared);

}  // namespace qatc::backend
