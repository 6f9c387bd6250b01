// High effort: wins accuracy back from unlabelled samples. docs/accuracy.md describes the steps.
#pragma once

#include "qatc/measure/probe.h"

namespace qatc::tuning {

/// What came of one step. Errors are the noise on the held-out samples, as a share of the outputs'
/// power.
struct Step {
  std::string name;
  double before;
  std::optional<double> after;  ///< Nothing, if it found nothing to change.

  bool kept() const { return after && *after < before; }
};

/// Both graphs are folded.
struct Tuned {
  ir::Graph exact;    ///< With its markers off, it still computes the float model.
  ir::Graph rounded;  ///< The one to lower.
  std::vector<Step> steps;
};

Tuned tune(const ir::Graph& folded, const measure::Batches& batches);

}  // namespace qatc::tuning
