#include "qatc/tuning/refit.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/math.h"
#include "compiler/support/log.h"
#include "passes/parameters.h"
#include "qatc/progress.h"
#include "qatc/tuning/fit_weights.h"
#include "qatc/tuning/layer_sampler.h"

namespace qatc::tuning {
namespace {

using namespace math;
using ir::Node;

/// Rounded weights, and the change of the bias that makes their mean error 0.
struct Fit {
  Fit(RoundedWeights rounded, const Examples& examples)
      : weights(std::move(rounded)),
        shift(mean(examples.targets - times_patches(weights.values, examples.inputs), 1)) {}

  double error(const Examples& examples) const {
    return mean(square(times_patches(weights.values, examples.inputs) + shift - examples.targets))
        .number();
  }

  RoundedWeights weights;
  Tensor shift;
};

class Refitter {
 public:
  Refitter(const ir::Graph& exact, const ir::Graph& fitted, const Samples& samples,
           std::optional<Search> search)
      : exact_(exact),
        rounded_(fitted.clone()),
        search_(search),
        fit_(exact_, rounded_, samples.fit, {kLeastSamples, kMostBytes, samples.fit_repeats}),
        held_out_(exact_, rounded_, samples.held_out, {kLeastSamples / 4, kMostBytes / 4}) {}

  ir::Graph run() && {
    const auto has_scheme = [](const Node& node) { return node.has(&attrs::WeightScheme::bits); };
    std::vector<LayerPair> layers;
    for (auto [exact, rounded] : llvm::zip_equal(llvm::make_filter_range(exact_, has_scheme),
                                                 llvm::make_filter_range(rounded_, has_scheme)))
      layers.push_back({&exact, &rounded});
    Progress progress(search_ ? "rounding" : "correcting", std::ssize(layers));
    for (const LayerPair layer : layers) {
      progress.advance(1, layer.exact->source().module());
      if (layer.exact->def().accumulates()) {
        refit(layer);
      } else {
        round(layer, passes::nearest_weights(*layer.rounded));
      }
    }
    return std::move(rounded_);
  }

 private:
  static constexpr int64_t kLeastSamples = 128;
  static constexpr int64_t kMostBytes = int64_t{2} << 30;
  static constexpr int64_t kLeastPlaces = 8192;
  static constexpr int64_t kPlacesPerWeight = 16;
  static constexpr int64_t kMostElements = int64_t{1} << 27;

  void refit(LayerPair layer) {
    const Node& node = *layer.exact;
    const Tensor& weight = node.operand(1)->value();
    const int64_t depth = weight.size() / weight.shape()[0];
    const bool learns = search_ && may_round_alone(exact_, node);
    const int64_t places = std::min(std::max(kLeastPlaces, learns ? kPlacesPerWeight * depth : 0),
                                    kMostElements / (depth * node.get(&attrs::Conv::groups)));
    const Examples examples = fit_.examples(layer, places);
    Fit best(passes::nearest_weights(*layer.rounded), examples);
    if (learns && search_) {
      Moments moments(node, Moments::kMostDepth);
      moments.add(examples.inputs,
                  (examples.targets - times_patches(weight, examples.inputs)).dense());
      const Fit learned(learn_rounding({weight, node.as<attrs::WeightScheme>(),
                                        passes::nearest_weights(node), moments},
                                       *search_),
                        examples);
      const Examples unseen = held_out_.examples(layer, places / 4);
      const double before = best.error(unseen);
      const double after = learned.error(unseen);
      log_debug(sformat("  {}: error {:.3g} with its weights so far, {:.3g} with new ones",
                        node.describe(), before, after));
      if (after < before) best = learned;
    }
    round(layer, best.weights);
    passes::set_parameter(rounded_, *layer.rounded, 2,
                          passes::bias_of(node) + best.shift.reshaped({best.shift.size()}));
  }

  /// A shared weight stays one constant.
  void round(LayerPair layer, const RoundedWeights& weights) {
    Node& constant = *layer.rounded->operand(1);
    if (constant.users().size() == 1) return set_weights(rounded_, *layer.rounded, weights);
    rounded_.set_attribute(constant, &attrs::Constant::value, weights.values);
    rounded_.set_attribute(*layer.rounded, &attrs::FittedScales::scales,
                           Tensor::of({std::ssize(weights.scales)}, weights.scales));
  }

  const ir::Graph& exact_;
  ir::Graph rounded_;
  std::optional<Search> search_;
  LayerSampler fit_, held_out_;
};

}  // namespace

ir::Graph refit(const ir::Graph& exact, const ir::Graph& fitted, const Samples& samples,
                std::optional<Search> search) {
  return Refitter(exact, fitted, samples, search).run();
}

}  // namespace qatc::tuning
