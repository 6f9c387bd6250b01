#pragma once

#include "qatc/quantizer.h"

namespace qatc::mixed_precision {

/// The score of a converted graph; more is better. The first that it is given is the float model's.
using Metric = std::function<double(const ir::Graph&)>;

struct Outcome {
  QConfigMapping config;  ///< The given one, and a rule for each layer that stays in float.
  Quantized model;        ///< What that config gives.
  double float_score = 0;
  double score = 0;
};

/// Keeps as little as it can in float, for a score at most `max_drop` below the float model's. If
/// that leaves no conv, linear or matmul in int8, it is an Error.
Outcome meet_bound(Quantizer& quantizer, const QConfigMapping& config, double max_drop,
                   const Metric& metric);

}  // namespace qatc::mixed_precision
