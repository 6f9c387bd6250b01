#pragma once

#include "passes/weight_scales.h"
#include "qatc/tuning/flock.h"
#include "qatc/tuning/samples.h"

namespace qatc::tuning {

using passes::RoundedWeights;

/// One conv or linear, to be rounded.
struct LayerProblem {
  Tensor weight;  ///< In float.
  passes::WeightScheme scheme;
  RoundedWeights nearest;
  Examples examples;
};

/// Proposes a layer's weights.
using Rounder = std::function<RoundedWeights(const LayerProblem&)>;

/// Rounds the layers of a folded graph one by one, each on the results of those before it, so that
/// it can make up for their errors. Each gets the bias with which it is right on average, which is
/// bias correction (Nagel et al., 2019). It gets the nearest weights, unless there is a `rounder`
/// whose proposal does better on the held-out samples.
ir::Graph refit(const ir::Graph& graph, const Samples& samples, const Rounder& rounder = {});

}  // namespace qatc::tuning
