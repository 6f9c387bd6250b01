// Channels that share one range lose least if they are of about the same size. These steps divide
// each channel by a factor, and multiply the weights that read it by the same. Both return whether
// they changed anything. The new ranges hold all of the peaks, and the gradient statistics and the
// statistics follow the change.
#pragma once

#include "qatc/tuning/gradient_statistics.h"
#include "qatc/tuning/statistics.h"

namespace qatc::tuning {

/// A group of channels is scaled only if that is predicted to lower the error by this much.
struct Thresholds {
  double of_group, of_model;  ///< As shares of the group's own error, and of the model's.
  /// Whether `search_ranges` follows. If so, the error before and after is predicted without
  /// clipping, since either range would be clipped later.
  bool is_searched_after;
};

/// Cross-layer equalization (Nagel et al., 2019), between convs and linears, and into depthwise
/// convs.
bool equalize(ir::Graph& graph, GradientStatistics& gradients, Statistics& statistics,
              Thresholds thresholds);

/// SmoothQuant (Xiao et al., 2023), between a normalization and the linears after it.
bool smooth(ir::Graph& graph, GradientStatistics& gradients, Statistics& statistics,
            Thresholds thresholds);

}  // namespace qatc::tuning
