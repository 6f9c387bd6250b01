#pragma once

#include "qatc/measure/accuracy.h"
#include "qatc/measure/latency.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/mixed_precision/last_look.h"
#include "qatc/tuning/tune.h"

namespace qatc::report {

/// What was measured of a conversion. A part is empty if there was no data for it, or no call.
struct Findings {
  measure::Sensitivity sensitivity;  ///< It points into the folded graph.
  std::vector<tuning::Step> steps;
  std::optional<mixed_precision::LastLook> look;
  std::optional<measure::Latency> float_latency, int8_latency;
  std::optional<measure::Evaluation> evaluation;

  /// LibTorch runs the float graph, in both of these. `time` takes null for it too.
  void time(const ir::Graph* in_float, const ir::Graph& int8);
  void evaluate(const ir::Graph& in_float, const ir::Graph& int8, const data::Dataset& data);

  /// The flags that would do most about the worst layer.
  std::string advice() const;

  /// The last look, the worst three layers and that advice, for the terminal.
  std::string summary() const;
};

/// "its weights" or "its input": the larger part of the noise.
std::string_view cause_of(const measure::LayerNoise& noise);

}  // namespace qatc::report
