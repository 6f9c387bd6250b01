#include "qatc/tuning/refit.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/aten.h"
#include "compiler/support/log.h"
#include "passes/parameters.h"
#include "qatc/progress.h"

namespace qatc::tuning {
namespace {

using eval::aten;
using ir::Node;

/// Weights with the shift of the bias that suits them.
struct Fit {
  Fit(RoundedWeights rounded, const Examples& examples)
      : weights(std::move(rounded)),
        shift(aten("aten::mean.dim(aten::sub.Tensor($0, $1), [1], true)",
                   {examples.targets, times_patches(weights.values, examples.inputs)})) {}

  float error(const Examples& examples) const {
    return aten("aten::mse_loss(aten::add.Tensor($0, $1), $2)",
                {times_patches(weights.values, examples.inputs), shift, examples.targets})
        .values<float>()[0];
  }

  RoundedWeights weights;
  Tensor shift;
};

class Refitter {
 public:
  Refitter(const ir::Graph& graph, const Samples& samples, const Rounder& rounder)
      : exact_(graph),
        rounded_(graph.clone()),
        rounder_(rounder),
        fit_(exact_, rounded_, samples.fit, {kLeastSamples, kMostBytes, samples.fit_views}),
        held_out_(exact_, rounded_, samples.held_out, {kLeastSamples / 4, kMostBytes / 4}) {}

  ir::Graph run() && {
    std::vector<Twins> layers;
    for (auto [exact, rounded] : llvm::zip_equal(exact_, rounded_)) {
      if (exact.has(&attrs::WeightScheme::bits)) layers.push_back({&exact, &rounded});
    }
    Progress progress(rounder_ ? "rounding" : "correcting", std::ssize(layers));
    for (const Twins layer : layers) {
      progress.advance(0, layer.exact->source().module());
      if (layer.exact->def().accumulates()) {
        refit(layer);
      } else {
        set_weights(layer, passes::nearest_weights(*layer.exact));
      }
      progress.advance(1);
    }
    return std::move(rounded_);
  }

 private:
  static constexpr int64_t kLeastSamples = 128;
  static constexpr int64_t kMostBytes = int64_t{2} << 30;
  static constexpr int64_t kLeastPlaces = 8192;
  static constexpr int64_t kPlacesPerWeight = 16;
  static constexpr int64_t kMostElements = int64_t{1} << 27;

  void refit(Twins layer) {
    const Node& node = *layer.exact;
    const Tensor& weight = node.operand(1)->value();
    const int64_t depth = weight.size() / weight.shape()[0];
    // A weight that several layers share is stored once, so none of them may round it its own way.
    const bool learns = rounder_ && passes::has_own_parameters(node);
    const int64_t places = std::min(std::max(kLeastPlaces, learns ? kPlacesPerWeight * depth : 0),
                                    kMostElements / (depth * node.get(&attrs::Conv::groups)));
    const LayerProblem problem{weight, node.as<attrs::WeightScheme>(),
                               passes::nearest_weights(node), fit_.examples(layer, places)};
    Fit best(problem.nearest, problem.examples);
    if (learns) {
      const Fit learned(rounder_(problem), problem.examples);
      const Examples unseen = held_out_.examples(layer, places / 4);
      const float before = best.error(unseen);
      const float after = learned.error(unseen);
      log_debug(sformat("  {}: error {:.3g} with the nearest weights, {:.3g} with learned ones",
                        node.describe(), before, after));
      if (after < before) best = learned;
    }
    set_weights(layer, best.weights);
    passes::set_parameter(rounded_, *layer.rounded, 2,
                          aten("aten::add.Tensor($0, aten::flatten.using_ints($1))",
                               {passes::bias_of(node), best.shift}));
  }

  void set_weights(Twins layer, const RoundedWeights& weights) {
    if (layer.exact->operand(1)->users().size() > 1) {
      rounded_.set_attribute(*layer.rounded->operand(1), &attrs::Constant::value, weights.values);
    } else {
      passes::set_parameter(rounded_, *layer.rounded, 1, weights.values);
    }
    rounded_.set_attribute(*layer.rounded, &attrs::FittedScales::scales,
                           Tensor::of({std::ssize(weights.scales)}, weights.scales));
  }

  const ir::Graph& exact_;
  ir::Graph rounded_;
  const Rounder& rounder_;
  Flock fit_, held_out_;
};

}  // namespace

ir::Graph refit(const ir::Graph& graph, const Samples& samples, const Rounder& rounder) {
  return Refitter(graph, samples, rounder).run();
}

}  // namespace qatc::tuning
