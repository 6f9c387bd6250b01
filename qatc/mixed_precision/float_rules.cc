#include "qatc/mixed_precision/float_rules.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/ir/rounding.h"
#include "passes/precision_assignment.h"
#include "qatc/measure/sensitivity.h"

namespace qatc::mixed_precision {
namespace {

using Rule = QConfigMapping::Rule;

/// The ranked layers, and then each int8 product that no gradient reaches. Of those, only the size
/// of what they multiply by is known.
std::vector<measure::LayerNoise> suspects(const ir::Graph& exact, const ir::Graph& fitted,
                                          const measure::Batches& batches) {
  std::vector<measure::LayerNoise> layers = measure::Sensitivity::of(exact, fitted, batches).layers;
  for (const ir::Node& node : exact) {
    if (!ir::rounds_tokens(node) && !(node.def().accumulates() && ir::marker_of(node.input())))
      continue;
    if (std::ranges::find(layers, &node, &measure::LayerNoise::layer) != layers.end()) continue;
    layers.push_back(
        {.layer = &node, .work = node.def().has_weights() ? node.operand(1)->value().size() : 0});
  }
  return layers;
}

}  // namespace

FloatRules::FloatRules(const ir::Graph& exact, const ir::Graph& fitted,
                       const measure::Batches& batches, QConfigMapping config)
    : config_(std::move(config)) {
  QConfig in_float = config_.global();
  in_float.keep_float = true;
  const std::vector<measure::LayerNoise> layers = suspects(exact, fitted, batches);
  for (const measure::LayerNoise& noise : layers) {
    const Rule rule = passes::rule_for(*noise.layer, in_float);
    const auto is_same = [&](const Rule& other) {
      return other.module == rule.module && other.op == rule.op;
    };
    if (llvm::any_of(rules_, is_same)) continue;
    rules_.push_back(rule);
    places_.push_back(noise.layer->describe());
    Candidate& price = prices_.emplace_back(0, 1);
    for (const measure::LayerNoise& each : layers) {
      if (passes::matches(rule, *each.layer))
        price = {price.gain + each.total(), price.cost + static_cast<double>(each.work)};
    }
  }
}

QConfigMapping FloatRules::with(const Choice& choice) const {
  QConfigMapping mapping = config_;
  for (const size_t index : choice) mapping.add_rule(rules_[index]);
  return mapping;
}

bool multiplies_in_int8(const ir::Graph& int8) {
  return llvm::any_of(int8, [](const ir::Node& node) {
    return node.is_quantized() &&
           (node.def().accumulates() || node.is(ir::Op::Attention) || node.is(ir::Op::Recurrent));
  });
}

}  // namespace qatc::mixed_precision
