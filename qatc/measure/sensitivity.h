#pragma once

#include "qatc/measure/probe.h"
#include "runtime/base/arithmetic.h"

namespace qatc::measure {

/// The noise at the outputs if this layer alone were int8, as a share of their power.
struct LayerNoise {
  const ir::Node* layer;
  double from_inputs = 0;
  double from_weights = 0;
  int64_t work = 0;  ///< For a batch: its multiply-accumulates, or else the elements that it reads.

  double total() const { return from_inputs + from_weights; }
  bool is_mostly_from_weights() const { return from_weights > from_inputs; }
};

/// The values that came to a marker.
struct Distribution {
  static constexpr size_t kBins = 96;

  const ir::Node* marker;
  Interval range;  ///< What its integers cover.
  Interval seen{INFINITY, -INFINITY};
  std::array<int64_t, kBins> counts{};  ///< Over `window`; those at the ends count all beyond too.
  int64_t clipped = 0;

  Interval window() const;
};

/// Where a folded graph loses accuracy. It is an estimate to first order, by `probe`.
struct Sensitivity {
  int64_t samples = 0;
  std::vector<LayerNoise> layers;  ///< The worst first.
  std::vector<Distribution> activations;

  /// `fitted` is `exact` with the weights and biases that are to be lowered, and may be the same
  /// graph. A model whose gradient LibTorch cannot take gives a warning, and nothing.
  static Sensitivity of(const ir::Graph& exact, const ir::Graph& fitted, const Batches& batches);
};

/// A share of the power as a signal to noise ratio.
inline double decibels(double noise) { return -10 * std::log10(noise); }

}  // namespace qatc::measure
