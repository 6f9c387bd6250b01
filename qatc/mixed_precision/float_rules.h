#pragma once

#include "passes/config.h"
#include "qatc/measure/batches.h"
#include "qatc/mixed_precision/cheapest_set.h"

namespace qatc::mixed_precision {

/// The rules that would each keep one layer of a folded graph in float, the noisiest layer first.
class FloatRules {
 public:
  FloatRules(const ir::Graph& exact, const ir::Graph& fitted, const measure::Batches& batches,
             QConfigMapping config);

  /// A rule's gain and cost are those of all the layers that it matches, since a module may be
  /// called twice or contain others.
  std::span<const Candidate> prices() const { return prices_; }

  /// Of the layer that a rule is for.
  const std::string& place(size_t rule) const { return places_.at(rule); }

  /// The config with the chosen rules.
  QConfigMapping with(const Choice& choice) const;

 private:
  QConfigMapping config_;
  std::vector<QConfigMapping::Rule> rules_;
  std::vector<Candidate> prices_;
  std::vector<std::string> places_;
};

/// Whether a converted graph has a conv, linear, matmul or attention in int8.
bool multiplies_in_int8(const ir::Graph& int8);

}  // namespace qatc::mixed_precision
