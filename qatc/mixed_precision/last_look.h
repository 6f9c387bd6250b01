// The last look: whenever there is data, the finished int8 model is compared with the float one.
#pragma once

#include "qatc/quantizer.h"

namespace qatc::mixed_precision {

struct LastLook {
  measure::Comparison comparison;
  std::vector<std::string> repairs;     ///< What was kept in float to repair it.
  measure::OutputCloseness unrepaired;  ///< The worst output without those.
};

struct Checked {
  Quantized model;
  LastLook look;
};

/// Quantizes and measures. If the model is ruined, it keeps in float a few of the worst layers, the
/// pointwise functions, or both, if that repairs it, and says so; otherwise it warns.
Checked quantize_and_check(Quantizer& quantizer, const QConfigMapping& config);

/// Measures a model whose float layers are settled, and warns if it is ruined.
Checked check(Quantizer& quantizer, Quantized model);

/// Measures a model that was converted without data, and warns if it is ruined. `exact`
/// and `fitted` are its folded graphs.
LastLook check(const ir::Graph& exact, const ir::Graph& fitted, const ir::Graph& int8,
               const measure::Reference& reference);

}  // namespace qatc::mixed_precision
