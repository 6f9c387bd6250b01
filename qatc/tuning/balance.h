// Channels that share one range should be of one size. These steps divide each channel by a factor,
// and multiply the weights that read it by the same. Both return whether they changed anything; the
// ranges must then be searched again.
#pragma once

#include "qatc/tuning/survey.h"

namespace qatc::tuning {

/// Cross-layer equalization (Nagel et al., 2019), between convs and linears.
bool equalize(ir::Graph& graph, Survey survey);

/// SmoothQuant (Xiao et al., 2023), between a normalization and the linears after it.
bool smooth(ir::Graph& graph, Survey survey);

}  // namespace qatc::tuning
