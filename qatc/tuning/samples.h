#pragma once

#include "qatc/measure/probe.h"

namespace qatc::tuning {

/// The calibration data in two parts: the steps see the one, and are judged on the other.
struct Samples {
  measure::Batches fit;
  measure::Batches held_out;
  int fit_repeats = 1;  ///< How often an image of `fit` may be used, warped, if a layer needs more.

  /// Holds out every fifth batch. Too few samples are an Error.
  static Samples split(const measure::Batches& all);
};

}  // namespace qatc::tuning
