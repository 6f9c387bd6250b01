#pragma once

#include <map>

#include "passes/channel_group.h"
#include "qatc/measure/batches.h"
#include "qatc/tuning/moments.h"
#include "qatc/tuning/peaks.h"

namespace qatc::tuning {

/// What one float run over the data shows at the places where a folded graph rounds. A place's
/// statistics do not depend on which other places round.
struct Statistics {
  /// How much is spent on each layer's moments.
  struct Detail {
    int64_t block_depth, places;
  };

  struct Layer {
    Moments inputs;
    /// [1, 1, depth]: the sum of what rounding took from the same inputs, if they are tokens.
    Tensor lost;
  };

  std::map<const ir::Node*, Peaks> peaks;  ///< By marker.
  std::map<const ir::Node*, Layer> layers;

  static Statistics of(ir::Graph& folded, const measure::Batches& batches, Detail detail);

  /// Adds to the peaks alone.
  void add_peaks(const ir::Graph& folded, const measure::Batches& batches);

  /// The same for another graph of the same float model, unless that needs more.
  std::optional<Statistics> moved(const ir::Graph& from, ir::Graph& to) const;

  /// Follows ChannelGroup::rescale.
  void rescale(const passes::ChannelGroup& group, std::span<const float> factors);
};

}  // namespace qatc::tuning
