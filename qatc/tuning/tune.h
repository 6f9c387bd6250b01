// Brings the int8 model's outputs closer to the float model's, from unlabelled samples.
// docs/accuracy.md describes the steps.
#pragma once

#include "qatc/measure/comparison.h"
#include "qatc/tuning/statistics.h"

namespace qatc::tuning {

/// What came of one step of high effort. Errors are a Comparison's typical noise on the held-out
/// samples.
struct Step {
  std::string name;
  double before;
  std::optional<double> after;  ///< Nothing, if it found nothing to change.

  bool kept() const { return after && *after < before; }
};

/// Both graphs are folded.
struct Tuned {
  /// With the new ranges and channel scales, but float weights. Unrounded, it is the float model.
  ir::Graph exact;
  ir::Graph fitted;  ///< The same with rounded weights and corrected biases. This is lowered.
  std::vector<Step> steps;
};

/// The graph that normal effort works from, and its statistics.
ir::Graph quickly_smoothed(const ir::Graph& folded, const measure::Batches& batches);
Statistics quick_statistics(ir::Graph& smoothed, const measure::Batches& batches);

/// What the user has chosen, and so must not change.
struct Chosen {
  bool ranges;  ///< The static ones.
  bool token_bits;
};

/// Normal effort: the steps that are cheap and nearly always help. It gives `folded` unless they
/// do. Layers on tokens spend some of that gain on speed; see reduce_range.h.
Tuned tune_quickly(const ir::Graph& folded, const ir::Graph& smoothed, const Statistics& statistics,
                   const measure::Reference& reference, Chosen chosen);

/// High effort: every step, each judged on samples that it has not seen.
Tuned tune_thoroughly(const ir::Graph& folded, const measure::Batches& batches);

}  // namespace qatc::tuning
