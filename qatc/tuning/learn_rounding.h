#pragma once

#include "passes/weight_scales.h"
#include "qatc/tuning/moments.h"

namespace qatc::tuning {

using passes::RoundedWeights;

/// One conv or linear, to be rounded.
struct LayerProblem {
  Tensor weight;  ///< In float.
  passes::WeightScheme scheme;
  RoundedWeights nearest;
  const Moments& moments;
};

/// How the integers are looked for. Each goes on from the one before; see IntegerLeastSquares.
enum class Search : uint8_t {
  NearestPlane,
  Descent,
  Annealing,  ///< For narrow weights alone. It takes several times as long.
};

constexpr int kMostNarrowBits = 6;

/// So few bits that the weights lose far more than the activations, and clipping them pays.
inline bool is_narrow(const passes::WeightScheme& scheme) { return scheme.bits <= kMostNarrowBits; }

/// AdaRound (Nagel et al., 2020): the integers are chosen for the error of the layer's result, and
/// not each for its own. The paper relaxes that choice and trains it. Here it stays a choice among
/// integers, so that pair safety is a plain bound, and the scales are chosen with it.
RoundedWeights learn_rounding(const LayerProblem& problem, Search search);

}  // namespace qatc::tuning
