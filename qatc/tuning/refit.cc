#include "qatc/tuning/refit.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include <random>

#include "compiler/eval/aten.h"
#include "compiler/eval/evaluator.h"
#include "compiler/support/log.h"
#include "passes/parameters.h"
#include "qatc/progress.h"
#include "qatc/tuning/patches.h"
#include "qatc/tuning/views.h"

namespace qatc::tuning {
namespace {

using eval::aten;
using ir::Node;

/// A node of the float graph, and its twin in the one that is being rounded.
struct Twins {
  const Node* exact;
  Node* rounded;
};

/// `weight` on each place of `inputs`: [groups, places, outputs of a group].
Tensor apply(const Tensor& weight, const Tensor& inputs) {
  const int64_t groups = inputs.shape()[0];
  return aten("aten::bmm($0, aten::transpose.int($1, 1, 2))",
              {inputs, weight.reshaped({groups, weight.shape()[0] / groups, inputs.shape()[2]})});
}

/// The other term, if all that becomes of the layer's result is a residual sum.
const Node* shortcut_of(const Node& layer) {
  const auto only_user = [](const Node* node) {
    return node->users().size() == 1 ? node->users().front() : nullptr;
  };
  const Node* term = &layer;
  if (only_user(term) && only_user(term)->is(ir::Op::FakeQuant)) term = only_user(term);
  const Node* sum = only_user(term);
  if (layer.activation() != Activation::None || !sum || !sum->is(ir::Op::Add) ||
      sum->attributes().get_or("alpha", 1.0) != 1)
    return nullptr;
  return sum->operand(sum->operand(0) == term ? 1 : 0);
}

/// Batches on their way through both graphs. One joins when a layer needs more places than those
/// so far have, which late layers with few places do; all the while they must fit in memory.
class Flock {
 public:
  Flock(const ir::Graph& exact, const ir::Graph& rounded, measure::Batches batches, int views,
        int64_t least_samples, int64_t most_bytes)
      : exact_(exact),
        rounded_(rounded),
        batches_(std::move(batches)),
        least_((least_samples + batches_.size() - 1) / batches_.size()),
        most_bytes_(most_bytes) {
    llvm::append_range(order_, llvm::seq(batches_.count()));
    std::ranges::shuffle(order_, random_);
    most_ = order_.size() * (has_views(batches_[0]) ? views : 1);
    least_ = std::min(least_, order_.size());
  }

  /// About `wanted` places of the layer, drawn evenly from the batches.
  Examples examples(Twins layer, int64_t wanted) {
    const Patches patches(*layer.exact);
    const std::vector<Inputs> inputs = advance(layer, wanted, patches);
    std::vector<Tensor> parts, targets;
    for (const auto& [run, input] : llvm::zip_equal(runs_, inputs)) {
      const auto& [exact, rounded] = input;
      std::vector<int64_t> all, places;
      llvm::append_range(all, llvm::seq(patches.places(exact.shape())));
      std::ranges::sample(all, std::back_inserter(places), wanted / std::ssize(inputs) + 1,
                          random_);
      parts.push_back(patches.at(rounded, places));
      targets.push_back(apply(layer.exact->operand(1)->value(), patches.at(exact, places)));
      // It is the sum that must be right, so the layer makes up for the other term's error too.
      const Node* shortcut = shortcut_of(*layer.exact);
      if (const Tensor* right = shortcut ? run.first.value_of(*shortcut) : nullptr) {
        const Tensor& found = *run.second.value_of(*shortcut_of(*layer.rounded));
        aten("aten::add_.Tensor($0, aten::sub.Tensor($1, $2))",
             {targets.back(), patches.results_at(*right, places),
              patches.results_at(found, places)});
      }
    }
    const std::string join_places =
        sformat("aten::cat([${}], 1)", join(llvm::seq(parts.size()), ", $"));
    return {aten(join_places, parts), aten(join_places, targets)};
  }

 private:
  using Inputs = std::pair<Tensor, Tensor>;

  std::vector<Inputs> advance(Twins layer, int64_t wanted, const Patches& patches) {
    std::vector<Inputs> inputs;
    for (int64_t places = 0, bytes = 0; inputs.size() < most_;) {
      if (inputs.size() == runs_.size()) {
        if (places >= wanted && inputs.size() >= least_) break;
        std::vector<Tensor> batch = batches_[order_[runs_.size() % order_.size()]];
        if (runs_.size() >= order_.size()) batch[0] = random_view(batch[0], random_);
        runs_.push_back({{exact_, batch, eval::Markers::Off}, {rounded_, batch}});
      }
      auto& [exact, rounded] = runs_[inputs.size()];
      inputs.emplace_back(exact.run_to(*layer.exact)[0], rounded.run_to(*layer.rounded)[0]);
      places += patches.places(inputs.back().first.shape());
      bytes += exact.bytes() + rounded.bytes();
      if (bytes > most_bytes_) break;
    }
    runs_.erase(runs_.begin() + std::ssize(inputs), runs_.end());
    return inputs;
  }

  const ir::Graph& exact_;
  const ir::Graph& rounded_;
  measure::Batches batches_;
  size_t least_, most_;  // Batches.
  int64_t most_bytes_;
  std::mt19937_64 random_{0};
  std::vector<size_t> order_;
  std::vector<std::pair<eval::Interpreter, eval::Interpreter>> runs_;
};

/// Weights with the shift of the bias that suits them.
struct Fit {
  Fit(RoundedWeights rounded, const Examples& examples)
      : weights(std::move(rounded)),
        shift(aten("aten::mean.dim(aten::sub.Tensor($0, $1), [1], true)",
                   {examples.targets, apply(weights.values, examples.inputs)})) {}

  float error(const Examples& examples) const {
    return aten("aten::mse_loss(aten::add.Tensor($0, $1), $2)",
                {apply(weights.values, examples.inputs), shift, examples.targets})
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
        fit_(exact_, rounded_, samples.fit, samples.fit_views, kLeastSamples, kMostBytes),
        held_out_(exact_, rounded_, samples.held_out, 1, kLeastSamples / 4, kMostBytes / 4) {}

  ir::Graph run() && {
    std::vector<Twins> layers;
    for (auto [exact, rounded] : llvm::zip_equal(exact_, rounded_)) {
      if (exact.attributes().has("weight_bits")) layers.push_back({&exact, &rounded});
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
    const int64_t places =
        std::min(std::max(kLeastPlaces, learns ? kPlacesPerWeight * depth : 0),
                 kMostElements / (depth * node.attributes().get_or<int64_t>("groups", 1)));
    const LayerProblem problem{weight, passes::WeightScheme::of(node),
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
      rounded_.set_attribute(*layer.rounded->operand(1), "value", weights.values);
    } else {
      passes::set_parameter(rounded_, *layer.rounded, 1, weights.values);
    }
    rounded_.set_attribute(*layer.rounded, "scales",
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
