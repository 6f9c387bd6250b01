#pragma once

#include "qatc/tuning/refit.h"

namespace qatc::tuning {

/// So few bits that the weights lose far more than the activations, and clipping them pays.
inline bool is_narrow(const passes::WeightScheme& scheme) { return scheme.bits <= 6; }

/// AdaRound (Nagel et al., 2020): the integers are chosen for the error of the layer's result, and
/// not each for its own. The paper relaxes that choice and trains it. Here it stays a choice among
/// integers, so that pair safety is a plain bound, and the scales are chosen with it.
RoundedWeights learn_rounding(const LayerProblem& problem);

/// The same, and narrow weights are relaxed and annealed too, which takes several times as long.
RoundedWeights anneal_rounding(const LayerProblem& problem);

}  // namespace qatc::tuning
