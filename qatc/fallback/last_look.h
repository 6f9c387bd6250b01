// The last look: no model that has data to be run on leaves without being held against float.
#pragma once

#include "qatc/quantizer.h"

namespace qatc::fallback {

struct LastLook {
  measure::Comparison comparison;
  std::vector<std::string> repairs;     ///< The layers that it took to keep in float.
  measure::OutputCloseness unrepaired;  ///< The worst output without those.
};

struct Checked {
  Quantized model;
  LastLook look;
};

/// Quantizes and measures. If the model is ruined, it keeps a few of the worst layers in float if
/// that repairs it and `may_repair`, and says so; otherwise it warns.
Checked quantize_and_check(Quantizer& quantizer, const QConfigMapping& config,
                           bool may_repair = true);

/// Measures a model that was converted without data, and warns if it is ruined. `exact`
/// and `fitted` are its folded graphs.
LastLook check(const ir::Graph& exact, const ir::Graph& fitted, const ir::Graph& int8,
               const measure::Reference& reference);

}  // namespace qatc::fallback
