#include "qatc/fallback/fallback.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "passes/plan.h"
#include "qatc/fallback/cheapest_set.h"
#include "qatc/measure/sensitivity.h"

namespace qatc::fallback {
namespace {

using Rule = QConfigMapping::Rule;

constexpr int64_t kRankedOn = 32;  // Samples.

/// The ranked layers, and then each int8 product that no gradient reaches. Of those, only the size
/// of what they multiply by is known.
std::vector<measure::Harm> suspects(const ir::Graph& folded, const measure::Batches& batches) {
  std::vector<measure::Harm> layers = measure::Sensitivity::of(folded, batches).layers;
  for (const ir::Node& node : folded) {
    if (!ir::rounds_tokens(node) && !(node.def().accumulates() && ir::marker_of(node.input())))
      continue;
    if (std::ranges::find(layers, &node, &measure::Harm::layer) != layers.end()) continue;
    layers.push_back(
        {.layer = &node, .work = node.def().has_weights() ? node.operand(1)->value().size() : 0});
  }
  return layers;
}

/// A rule for each layer, priced by all that it matches: a module may be called twice, or hold
/// others.
struct Options {
  Options(const std::vector<measure::Harm>& layers, QConfig in_float) {
    in_float.keep_float = true;
    for (const measure::Harm& harm : layers) {
      const Rule rule = passes::rule_for(*harm.layer, in_float);
      const auto is_same = [&](const Rule& other) {
        return other.module == rule.module && other.op == rule.op;
      };
      if (llvm::any_of(rules, is_same)) continue;
      rules.push_back(rule);
      Candidate& price = prices.emplace_back(0, 1);
      for (const measure::Harm& each : layers) {
        if (passes::matches(rule, *each.layer))
          price = {price.gain + each.total(), price.cost + static_cast<double>(each.work)};
      }
    }
  }

  std::vector<Rule> rules;
  std::vector<Candidate> prices;
};

bool multiplies_in_int8(const ir::Graph& graph) {
  return llvm::any_of(graph, [](const ir::Node& node) {
    return node.is_quantized() && (node.def().accumulates() || node.is(ir::Op::Attention));
  });
}

}  // namespace

Outcome meet_bound(Quantizer& quantizer, const QConfigMapping& config, double max_drop,
                   const Metric& metric) {
  if (!(max_drop >= 0)) fail("the drop that is allowed is {}; it must be 0 or more", max_drop);
  const ir::Graph folded = quantizer.folded(config);
  const double float_score = metric(without_rounding(folded));
  if (!std::isfinite(float_score)) fail("the metric gives {} for the float model", float_score);
  log_info(sformat("the float model scores {:.5g}", float_score));

  const Options options(suspects(folded, quantizer.batches(folded).spread(kRankedOn)),
                        config.global());
  const auto config_for = [&](const Choice& choice) {
    QConfigMapping mapping = config;
    for (const size_t index : choice) mapping.add_rule(options.rules[index]);
    return mapping;
  };

  std::map<Choice, double> scores;  // Of the choices that leave something in int8.
  const auto suffices = [&](const Choice& choice) {
    const ir::Graph int8 = quantizer.quantize(config_for(choice)).int8;
    if (!multiplies_in_int8(int8)) return true;  // It is the float model, which the search prunes.
    const double score = scores[choice] = metric(int8);
    log_info(sformat("with {} of {} layers in float it scores {:.5g}", choice.size(),
                     options.rules.size(), score));
    return float_score - score <= max_drop + 1e-9;
  };
  const std::optional<Choice> choice = cheapest_set(options.prices, suffices);
  if (choice && scores.contains(*choice))
    return {config_for(*choice), float_score, scores.at(*choice)};

  if (scores.empty()) fail("the settings leave no layer in int8, so there is nothing to choose");
  double best = -INFINITY;
  for (const double score : llvm::make_second_range(scores)) best = std::max(best, score);
  fail(
      "a drop of at most {} cannot be met: the float model scores {:.5g}, and the best of {} tries "
      "with some int8 scores {:.5g}. Allow a larger drop, or use more bits, high effort or "
      "training",
      max_drop, float_score, scores.size(), best);
}

}  // namespace qatc::fallback
