// Channels that share one range should be of one size. These steps divide each channel by a factor,
// and multiply the weights that read it by the same. Both return whether they changed anything. The
// new ranges hold all of the peaks, and the survey's costs and the statistics follow the change.
#pragma once

#include "qatc/tuning/statistics.h"
#include "qatc/tuning/survey.h"

namespace qatc::tuning {

/// What scaling a group of channels must be predicted to take off the error.
struct Thresholds {
  double of_group, of_model;  ///< Shares.
  /// The new ranges will get to clip, so they are held against present ones that clip nothing.
  bool is_searched_after;
};

/// Cross-layer equalization (Nagel et al., 2019), between convs and linears.
bool equalize(ir::Graph& graph, Survey& survey, Statistics& statistics, Thresholds thresholds);

/// SmoothQuant (Xiao et al., 2023), between a normalization and the linears after it.
bool smooth(ir::Graph& graph, Survey& survey, Statistics& statistics, Thresholds thresholds);

}  // namespace qatc::tuning
