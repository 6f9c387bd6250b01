#pragma once

#include "qatc/tuning/refit.h"

namespace qatc::tuning {

/// AdaRound (Nagel et al., 2020): the integers are chosen for the error of the layer's result, and
/// not each for its own. The paper relaxes that choice and trains it. Here it stays a choice among
/// integers, so that pair safety is a plain bound, and the scales are chosen with it.
RoundedWeights learn_rounding(const LayerProblem& problem);

}  // namespace qatc::tuning
