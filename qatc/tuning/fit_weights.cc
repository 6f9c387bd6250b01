#include "qatc/tuning/fit_weights.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/math.h"
#include "passes/parameters.h"
#include "qatc/progress.h"
#include "qatc/tuning/patches.h"

namespace qatc::tuning {
namespace {

using namespace math;

Tensor corrected_bias(const ir::Node& layer, const Tensor& rounded, const Statistics::Layer& seen) {
  const Tensor& weight = layer.operand(1)->value();
  const Tensor shift = times_patches(weight - rounded, seen.inputs.mean());
  // Rounding the input has a mean error too where values crowd within one step, as a GELU's
  // negative ones do.
  if (seen.lost.size() > 0)
    add_to(shift, times_patches(rounded, seen.lost) / static_cast<double>(seen.inputs.places()));
  return passes::bias_of(layer) + shift.reshaped({shift.size()});
}

bool have_one_weight(const ir::Node& layer, const ir::Node& other) {
  return other.has(&attrs::WeightScheme::bits) &&
         other.operand(1)->value() == layer.operand(1)->value();
}

}  // namespace

ir::Graph fit_weights(const ir::Graph& exact, const Statistics& statistics, Search search) {
  ir::Graph fitted = exact.clone();
  std::vector<std::pair<const ir::Node*, ir::Node*>> layers;
  for (auto [layer, twin] : llvm::zip_equal(exact, fitted)) {
    if (statistics.layers.contains(&layer)) layers.emplace_back(&layer, &twin);
  }
  Progress progress("rounding", std::ssize(layers));
  for (const auto [layer, twin] : layers) {
    progress.advance(1, layer->source().module());
    const Statistics::Layer& seen = statistics.layers.at(layer);
    if (seen.inputs.places() < passes::kLeastPlacesForBias || !seen.inputs.is_finite()) continue;
    RoundedWeights weights = passes::nearest_weights(*layer);
    const bool learns = may_round_alone(exact, *layer);
    if (learns) {
      weights = learn_rounding(
          {layer->operand(1)->value(), layer->as<attrs::WeightScheme>(), weights, seen.inputs},
          search);
      set_weights(fitted, *twin, weights);
    }
    // Lowering puts the centre of tokens through unrounded weights, which corrects their bias.
    if (learns || !layer->has(&attrs::TokenScheme::centre))
      passes::set_parameter(fitted, *twin, 2, corrected_bias(*layer, weights.values, seen));
  }
  return fitted;
}

std::vector<ir::Node*> layers_with_weight_of(ir::Graph& graph, const ir::Node& layer) {
  std::vector<ir::Node*> layers;
  for (ir::Node& other : graph) {
    if (have_one_weight(layer, other)) layers.push_back(&other);
  }
  return layers;
}

bool may_round_alone(const ir::Graph& graph, const ir::Node& layer) {
  return passes::has_own_parameters(layer) && llvm::none_of(graph, [&](const ir::Node& other) {
           return &other != &layer && have_one_weight(layer, other);
         });
}

void set_weights(ir::Graph& graph, ir::Node& layer, const RoundedWeights& weights) {
  passes::set_parameter(graph, layer, 1, weights.values);
  graph.set_attribute(layer, &attrs::FittedScales::scales,
                      Tensor::of({std::ssize(weights.scales)}, weights.scales));
}

}  // namespace qatc::tuning
