#include "passes/precision_assignment.h"

#include <llvm/ADT/DenseSet.h>

#include "compiler/support/names.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::QuantRule;

/// The name by which rules know an op: fusing a batch norm, or attention, does not change it.
std::string rule_name(const Node& node) {
  if (node.is(ir::Op::Attention)) return std::string(ir::definition(ir::Op::MatMul).name);
  return std::string(ir::definition(node.def().without_batch_norm().value_or(node.op())).name);
}

[[noreturn]] void refuse_unused(const QConfigMapping::Rule& rule, const ir::Graph& graph) {
  std::vector<std::string> modules;
  std::vector<std::string> ops;
  for (const Node& node : graph) {
    if (node.def().rule != QuantRule::None) ops.push_back(rule_name(node));
    for (std::string path : node.source().modules) {
      for (size_t dot = path.size(); dot != std::string::npos; dot = path.rfind('.')) {
        path.resize(dot);
        modules.push_back(path);
      }
    }
  }
  if (!rule.op.empty() && !llvm::is_contained(ops, rule.op)) {
    fail("no layer has the op '{}'{}", rule.op, suggestion(rule.op, ops));
  }
  fail("no {} is in a module that matches '{}'{}", rule.op.empty() ? "layer" : rule.op, rule.module,
       suggestion(rule.module, modules));
}

/// The ops that are int8 for their own sake.
bool is_wanted(const Node& node) {
  return node.def().accumulates() || node.def().has_weights() ||
         node.def().rule == QuantRule::Internal;
}

/// A convolution that is a linear layer on a sequence of windows.
bool has_token_windows(const Node& node) {
  if (!node.is(ir::Op::Conv2d)) return false;
  const auto conv = node.as<attrs::Conv>();
  const Window window = conv.window(node.operand(1)->type().shape);
  const bool slides_along_a_line =
      node.input().type().shape[2] == 1 && window.kernel[0] == 1 && window.padding[0] == 0;
  const bool cuts_patches = window.taps() > 1 && window.kernel == window.stride;
  return !conv.transposed && conv.groups == 1 && (slides_along_a_line || cuts_patches);
}

/// A trace records a recurrent cell as two linear layers, which its weights' names give away.
bool is_in_traced_cell(const Node& linear) {
  const Node& weight = *linear.operand(1);
  if (!weight.is(ir::Op::Constant)) return false;
  const std::string name = weight.as<attrs::Constant>().name.value_or("");
  return name.ends_with("weight_ih") || name.ends_with("weight_hh");
}

/// The users that need the elements of `node`, and not just its shape.
auto readers(const Node& node) {
  return llvm::make_filter_range(node.users(),
                                 [](const Node* user) { return !user->is(ir::Op::SizeOf); });
}

}  // namespace

bool matches(const QConfigMapping::Rule& rule, const Node& node) {
  const auto in_module = [&](const std::string& path) { return module_matches(rule.module, path); };
  return (rule.op.empty() || rule.op == rule_name(node)) &&
         (rule.module.empty() || in_module("") || llvm::any_of(node.source().modules, in_module));
}

bool is_in_use(const QConfigMapping::Rule& rule, const ir::Graph& graph) {
  return llvm::any_of(graph, [&](const Node& node) { return matches(rule, node); });
}

QConfigMapping rules_in_use(const QConfigMapping& mapping, const ir::Graph& graph) {
  QConfigMapping kept(mapping.global());
  for (const auto& rule : mapping.rules()) {
    if (is_in_use(rule, graph)) kept.add_rule(rule);
  }
  return kept.set_effort(mapping.effort());
}

const QConfig& config_for(const Node& node, const QConfigMapping& mapping) {
  for (const auto& rule : llvm::reverse(mapping.rules())) {
    if (matches(rule, node)) return rule.config;
  }
  return mapping.global();
}

bool allows_tokens(const QConfig& config, Purpose purpose) {
  if (config.keep_float) return false;
  if (config.activations != Activations::Default)
    return config.activations == Activations::PerToken;
  // Training, fewer bits, shifts and symmetry are all ways to a model for other hardware.
  return purpose == Purpose::Calibration && config.activation_bits == 8 &&
         !config.power_of_two_scales && !config.symmetric;
}

QConfigMapping::Rule rule_for(const Node& node, const QConfig& config) {
  return {literal_pattern(node.source().module()), rule_name(node), config};
}

PrecisionAssignment::PrecisionAssignment(const ir::Graph& graph, const QConfigMapping& mapping,
                                         Purpose purpose)
    : graph_(graph) {
  configure(mapping);
  choose_tokens(purpose);
  spare_small_tables();
  follow_demand();
  drop_lone_ops();
}

/// Starts with every op in int8 that can be and may be.
void PrecisionAssignment::configure(const QConfigMapping& mapping) {
  mapping.global().validate();
  for (const auto& rule : mapping.rules()) {
    rule.config.validate();
    if (!is_in_use(rule, graph_)) refuse_unused(rule, graph_);
  }
  for (const Node& node : graph_) {
    Choice& choice = choices_[&node];
    choice.config = config_for(node, mapping);
    if (node.def().rule == QuantRule::None || !node.type().is_float()) continue;
    choice.reason = choice.config.keep_float ? "the configuration keeps it in float"
                                             : node.get(&attrs::KeptFloat::reason);
    choice.int8 = choice.reason.empty();
  }
}

/// One range does not suit a sequence, in which a few tokens are far larger than the rest. Unasked,
/// the layers of an image network stay static, and so does the classifier behind them.
void PrecisionAssignment::choose_tokens(Purpose purpose) {
  using ir::Op;
  // This must not depend on the config, or a layer that is kept in float would change the others.
  const bool has_sequence = llvm::any_of(graph_, [](const Node& node) {
    const bool multiplies = node.is(Op::Attention) || node.is(Op::MatMul) || node.is(Op::Linear);
    return multiplies && node.type().rank() > 2;
  });
  llvm::DenseSet<const Node*> stream;  // The values that come from tokens.
  for (const Node& node : graph_) {
    Choice& choice = choices_[&node];
    const bool follows_tokens = llvm::any_of(
        node.operands(), [&](const Node* operand) { return stream.contains(operand); });
    const bool is_asked = choice.config.activations == Activations::PerToken;
    const int64_t rank = node.type().rank();
    const bool suits = node.is(Op::Attention) || node.is(Op::Recurrent) ||
                       (node.is(Op::Linear) && rank > 1 &&
                        (is_asked || rank > 2 || follows_tokens || is_in_traced_cell(node))) ||
                       (has_token_windows(node) && (is_asked || has_sequence));
    // A recurrent layer has no static form, so only asking for that keeps it from its tokens.
    const bool is_allowed = node.is(Op::Recurrent)
                                ? choice.config.activations != Activations::Static
                                : allows_tokens(choice.config, purpose);
    choice.per_token = choice.int8 && suits && is_allowed;
    if (choice.int8 && !choice.per_token && (node.is(Op::Attention) || node.is(Op::Recurrent))) {
      choice.int8 = false;
      choice.reason = node.is(Op::Attention) ? "the configuration makes a part of it static"
                                             : "it has no form with static activations";
    }
    const bool is_image_layer = node.def().accumulates() && rank == 4 && !suits;
    if (node.type().is_float() && (suits || node.is(Op::LayerNorm) || node.is(Op::Embedding) ||
                                   (follows_tokens && !is_image_layer)))
      stream.insert(&node);
  }
}

/// Rounding a table saves room alone. A small one, such as BERT's two token types, saves next to
/// none, and its error is in every token. A static model may be for hardware that has integers
/// alone, and keeps them all.
void PrecisionAssignment::spare_small_tables() {
  if (llvm::none_of(graph_, [&](const Node& node) { return of(node).per_token; })) return;
  constexpr int64_t kWeightsForEachSpared = 1000;
  const auto weights_of = [](const Node* layer) {
    return element_count(layer->operand(1)->type().shape);
  };
  int64_t all = 0;
  std::vector<const Node*> tables;
  for (const Node& node : graph_) {
    if (node.def().has_weights()) all += weights_of(&node);
    if (node.is(ir::Op::Embedding)) tables.push_back(&node);
  }
  std::ranges::stable_sort(tables, {}, weights_of);
  for (int64_t spared = 0; const Node* table : tables) {
    spared += weights_of(table);
    if (spared > all / kWeightsForEachSpared) return;
    Choice& choice = choices_[table];
    if (!choice.int8 || choice.config.weight_bits < 8) continue;
    choice.int8 = false;
    choice.reason = "it is too small a table to save any room";
  }
}

/// Rounding is only worth its error on the way into a conv or linear. So an op without weights is
/// int8 only if its result goes on in int8, and the model's outputs are never rounded.
void PrecisionAssignment::follow_demand() {
  for (const Node& node : llvm::reverse(graph_)) {
    Choice& choice = choices_[&node];
    if (!choice.int8 || is_wanted(node)) continue;
    const auto in_int8 = [&](const Node* user) { return is_static(*user); };
    choice.int8 = llvm::any_of(readers(node), in_int8);
    if (!choice.int8) choice.reason = "what follows it is float";
    // An op with a range of its own can run twice, once for each kind of user. This kind cannot.
    if (choice.int8 && node.def().rule == QuantRule::Inherited &&
        !llvm::all_of(readers(node), in_int8)) {
      choice.int8 = false;
      choice.reason = "some of what follows it is float";
    }
  }
}

/// Where all that comes in is float, it is better rounded after the op than before.
void PrecisionAssignment::drop_lone_ops() {
  for (const Node& node : graph_) {
    Choice& choice = choices_[&node];
    if (!choice.int8 || is_wanted(node)) continue;
    choice.int8 = llvm::any_of(node.data_operands(), [&](const Node* operand) {
      return is_static(*operand) && operand->def().rule != QuantRule::Stored;
    });
    if (!choice.int8) choice.reason = "its input is float";
  }
}

const QConfig* PrecisionAssignment::rounding(const Node& node) const {
  if (is_static(node) && node.def().rule == QuantRule::Inherited) return nullptr;  // It is rounded.
  const auto is_table = [&](const Node* each) {
    return each->is(ir::Op::Pointwise) && is_static(*each);
  };
  if (is_table(&node) && llvm::all_of(node.users(), is_table))
    return nullptr;  // One table does both.
  for (const Node* user : node.users()) {
    if (is_static(*user) && llvm::is_contained(user->data_operands(), &node)) {
      return &of(is_static(node) ? node : *user).config;
    }
  }
  return nullptr;
}

std::string PrecisionAssignment::print() const {
  std::vector<std::string> lines;
  for (const Node& node : graph_) {
    if (node.def().rule == QuantRule::None || !node.type().is_float()) continue;
    const auto& [int8, config, reason, per_token] = of(node);
    std::string line = sformat("  {}: {}", node.describe(), int8 ? "int8" : "float, as " + reason);
    if (int8 && node.def().has_weights()) line += sformat(", {}-bit weights", config.weight_bits);
    if (per_token) line += ", a scale for each token";
    if (const QConfig* rounded = rounding(node))
      line += sformat(", {}-bit result", rounded->activation_bits);
    lines.push_back(std::move(line));
  }
  return join(lines, "\n");
}

}  // namespace qatc::passes
