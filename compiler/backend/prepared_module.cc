#include "compiler/backend/prepared_module.h"

#include <set>

#include "compiler/backend/script_writer.h"
#include "compiler/eval/aten_form.h"
#include "compiler/frontend/prepared.h"
#include "compiler/ir/lexer.h"
#include "compiler/ir/rounding.h"

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;

constexpr std::string_view kFakeQuantSource =
#include "compiler/backend/fake_quant.inc"
    ;

const char* python(bool value) { return value ? "True" : "False"; }
std::string python(Pair values) { return sformat("[{}]", join(values, ", ")); }

/// Writes `forward`. Its flags are read once, at the top:
///   _observe   ranges follow the data
///   _live      batch norms use and update the batch's statistics
///   _simulate  values are rounded as the int8 model rounds them
class ForwardWriter {
 public:
  ForwardWriter(const ir::Graph& graph, bool training)
      : graph_(graph), out_(graph), training_(training) {}

  std::string run() && {
    out_.line("_batches = int(self.qatc.batches)");
    out_.line("_observe = {}bool(self.qatc.observer_enabled)",
              training_ ? "self.training and " : "");
    if (training_) {
      out_.line("_live = self.training and not bool(self.qatc.bn_frozen)");
      const bool has_ranges =
          llvm::any_of(graph_, [](const Node& node) { return node.is(Op::FakeQuant); });
      out_.line("_simulate = bool(self.qatc.fake_quant_enabled){}",
                has_ranges ? " and (_observe or _batches > 0)" : "");
    }
    for (const Node& node : graph_) write(node);
    return out_.finish();
  }

 private:
  void write(const Node& node) {
    if (node.is(Op::Output)) {
      out_.line("if _observe:");
      out_.line("    self.qatc.batches.add_(1)");
    }
    if (node.is(Op::Constant)) {
      return out_.line("{} = {}", out_.name(&node),
                       ScriptWriter::state(node.get(&attrs::Constant::name)));
    }
    if (ir::observes_channels(node)) return channel_mean(node);
    if (node.is(Op::Observe) || node.is(Op::FakeQuant)) return marker(node);
    if (training_ && node.is(Op::Dropout)) return dropout(node);
    if (training_ && node.is(Op::Attention)) return attention(node);
    if (training_ && node.is(Op::BatchNorm)) {
      out_.line("{} = {}", out_.name(&node), batch_norm(node, out_.name(&node.input()), "_live"));
      return activate(node);
    }
    if (training_ && node.def().rule == ir::QuantRule::Weighted) return layer(node);
    if (training_ && node.has(&attrs::WeightScheme::bits)) return with_rounded_weights(node);
    out_.plain(node);
  }

  void marker(const Node& node) {
    const std::vector<std::string> operands = out_.operands(node);
    const std::string& input = operands[0];
    const std::string& range = operands[1];
    const auto& observer = node.get(&attrs::Marker::observer);
    const auto [bits, power_of_two, symmetric] = ir::Rounding::of(node);
    const std::string rounding =
        sformat("{}, {}, {}", (1 << bits) - 1, python(power_of_two), python(symmetric));
    const std::string bounds = out_.name(&node, "bounds");
    out_.line("{} = {}", bounds, range);
    out_.line("if _observe:");
    if (observer == "learned") {
      out_.line("    if _batches == 0:");
      out_.line("        {}.copy_(fit_range({}, {}))", operands.at(2), input, rounding);
      out_.line("    {} = learned_range({}, {})", bounds, operands[2], operands.at(3));
      out_.line("    {}.copy_({}.detach())", range, bounds);
      out_.line("else:");
      out_.line("    {} = held_range({}, {})", bounds, range, operands[3]);
    } else if (observer == "min_max" || ir::observes_mean(node)) {
      out_.line("    {0}.copy_(union({0}, extremes({1})))", range, input);
      if (ir::observes_mean(node)) out_.line("    {}.add_(sum_tokens({}))", operands.at(2), input);
    } else if (observer == "moving_average") {
      out_.line("    {0}.copy_(moving_average({0}, {1}, _batches))", range, input);
    } else {
      out_.line("    {0}.copy_(count_values({0}, {1}, {2}))", range, input, operands.at(2));
    }
    out_.line("{} = {}", out_.name(&node), input);
    if (node.is(Op::Observe)) return;
    out_.line("{} = activation_scale({}, {})", out_.name(&node, "scale"), bounds, rounding);
    out_.line("if _simulate:");
    // A copy, which the backward pass can keep while the range moves on.
    out_.line("    {} = fake_quant({}, {}.clone(), {})", out_.name(&node), input, bounds, rounding);
  }

  void channel_mean(const Node& node) {
    const std::vector<std::string> operands = out_.operands(node);
    out_.line("if _observe:");
    out_.line("    {0}.add_(sum_channels({1}, {2}).to({0}.device))", operands.at(2), operands[0],
              ir::observed_axis(node));
    out_.line("{} = {}", out_.name(&node), operands[0]);
  }

  void dropout(const Node& node) {
    out_.line("{} = aten.{}dropout({}, {}, self.training)", out_.name(&node),
              node.get(&attrs::Dropout::whole_channels) ? "feature_" : "", out_.name(&node.input()),
              ir::float_text(node.get(&attrs::Dropout::p)));
  }

  /// Its weights have 15 bits, whose rounding is left out.
  void attention(const Node& node) {
    std::vector<std::string> operands = out_.operands(node);
    const std::array roles = {"query", "key", "value"};
    for (const auto [index, role] : llvm::enumerate(roles))
      out_.line("{} = {}", out_.name(&node, role),
                std::exchange(operands[index], out_.name(&node, role)));
    if (ir::rounds_tokens(node)) {
      out_.line("if _simulate:");
      out_.line("    {0} = fake_quant_tokens({0}, 255)", operands[0]);
      out_.line("    {0} = fake_quant_keys({0}, -1)", operands[1]);
      out_.line("    {0} = fake_quant_values({0})", operands[2]);
    }
    out_.line("if self.training:");
    out_.line("    {} = {}", out_.name(&node),
              ScriptWriter::spell(eval::attention_with_dropout(node.spec()), operands));
    out_.line("else:");
    out_.line("    {} = {}", out_.name(&node),
              ScriptWriter::spell(eval::aten_form(node.spec()), operands));
  }

  /// Gamma, beta, mean and variance are the last four operands.
  std::string statistics(const Node& node) const {
    return join(node.operands().take_back(4), ", ",
                [&](const Node* operand) { return out_.name(operand); });
  }

  std::string batch_norm(const Node& node, const std::string& input, std::string_view live) const {
    return sformat("aten.batch_norm({}, {}, {}, {}, {}, True)", input, statistics(node), live,
                   ir::float_text(node.as<attrs::BatchNorm>().momentum.value_or(0)),
                   ir::float_text(node.get(&attrs::BatchNorm::eps)));
  }

  void activate(const Node& node) {
    if (node.activation() == Activation::None) return;
    out_.line("{0} = aten.{1}({0})", out_.name(&node),
              node.activation() == Activation::Relu ? "relu" : "relu6");
  }

  static std::string scheme_of(const Node& layer) {
    const auto scheme = layer.as<attrs::WeightScheme>();
    return sformat("{}, {}, {}, {}", scheme.top(), python(scheme.per_channel),
                   python(scheme.pair_safe), python(scheme.power_of_two));
  }

  /// An embedding or a recurrent layer. ATen's op for the latter has no way to round each state.
  void with_rounded_weights(const Node& node) {
    std::vector<std::string> operands = out_.operands(node);
    for (const size_t index : ir::weights_of(node)) {
      const std::string weight = out_.name(&node, node.def().operand(index).name);
      out_.line("{} = {}", weight, std::exchange(operands[index], weight));
      out_.line("if _simulate:");
      out_.line("    {0} = quantize_table({0}, {1})", weight, scheme_of(node));
    }
    out_.line("{} = {}", out_.name(&node),
              ScriptWriter::spell(eval::aten_form(node.spec()), operands));
  }

  /// A conv or linear. With frozen statistics it runs the very weights that conversion makes.
  void layer(const Node& node) {
    const std::string result = out_.name(&node);
    const std::string weight = out_.name(&node, "weight");
    const std::string bias = out_.name(&node, "bias");
    const bool rounded = node.has(&attrs::WeightScheme::bits);
    const std::string scheme = rounded ? scheme_of(node) : "";
    const std::optional<Op> unfused = node.def().without_batch_norm();
    ir::NodeSpec bare = node.spec().without_activation();
    bare.op = unfused.value_or(node.op());
    bare.operands = {&node.input(), node.operand(1),
                     node.operand(1)};  // The bias is never left out.
    const auto applied_to = [&](const std::string& input) {
      return ScriptWriter::spell(eval::aten_form(bare), {{input, weight, bias}});
    };
    const std::string input = out_.name(&node.input());
    const std::string apply = applied_to(input);

    out_.line("{} = {}", weight, out_.name(node.operand(1)));
    out_.line("{} = {}", bias,
              node.operand(2) ? out_.name(node.operand(2))
                              : sformat("{0}.new_zeros([{0}.size(0)])", weight));
    if (ir::rounds_tokens(node)) {
      const auto conv = node.as<attrs::Conv>();
      const int32_t top = node.as<attrs::TokenScheme>().top();
      out_.line("if _simulate:");
      out_.line("    {0} = quantize_table({0}, {1})", weight, scheme);
      out_.line("    {} = {}", result,
                node.is(Op::Linear) ? applied_to(sformat("fake_quant_tokens({}, {})", input, top))
                                    : sformat("convolve_windows({}, {}, {}, {}, {}, {}, {})", input,
                                              weight, bias, python(conv.stride),
                                              python(conv.padding), python(conv.dilation), top));
      out_.line("else:");
      out_.line("    {} = {}", result, apply);
      return activate(node);
    }
    const std::string_view indent = unfused ? "    " : "";
    if (unfused) {
      const std::string gain =
          sformat("norm_gain({}, {}, {})", out_.name(node.operand(3)), out_.name(node.operand(6)),
                  ir::float_text(node.get(&attrs::BatchNorm::eps)));
      out_.line("if _live:");
      if (rounded) {
        out_.line("    if _simulate:");
        out_.line("        {0} = live_weight({0}, {1}, {2})", weight, gain, scheme);
      }
      out_.line("    {} = {}", result, batch_norm(node, apply, "True"));
      out_.line("else:");
      out_.line("    {0}, {1} = fold({0}, {1}, {2}, {3}, {4})", weight, bias, gain,
                out_.name(node.operand(4)), out_.name(node.operand(5)));
    }
    if (rounded) {
      out_.line("{}if _simulate:", indent);
      out_.line("{0}    {1}, {2} = quantize_layer({1}, {2}, {3}, {4})", indent, weight, bias,
                out_.name(ir::marker_of(node.input()), "scale"), scheme);
    }
    out_.line("{}{} = {}", indent, result, apply);
    activate(node);
  }

  const ir::Graph& graph_;
  ScriptWriter out_;
  bool training_;
};

/// Makes every constant a parameter or buffer, so that all of them move with `to(device)`.
void adopt_constants(ir::Graph& graph, std::vector<eval::StateEntry>& state) {
  std::set<std::string> known;
  for (const eval::StateEntry& entry : state) known.insert(entry.name);
  for (size_t unnamed = 0; Node& node : graph) {
    if (!node.is(Op::Constant)) continue;
    if (!node.has(&attrs::Constant::name))
      graph.set_attribute(node, &attrs::Constant::name, sformat("qatc.constant_{}", unnamed++));
    const auto& name = node.get(&attrs::Constant::name);
    const bool trainable = node.get(&attrs::Constant::trainable);
    if (known.insert(name).second) state.push_back({name, node.value(), trainable, trainable});
  }
}

}  // namespace

std::string prepared_methods(const ir::Graph& graph, bool training) {
  std::string source;
  const auto add_switch = [&](std::string_view flag, std::string_view on, std::string_view off) {
    source += sformat("def {}(self):\n    self.qatc.{}.fill_(1)\n", on, flag);
    source += sformat("def {}(self):\n    self.qatc.{}.fill_(0)\n", off, flag);
  };
  add_switch("observer_enabled", "enable_observer", "disable_observer");
  if (training) {
    add_switch("bn_frozen", "freeze_bn_stats", "update_bn_stats");
    add_switch("fake_quant_enabled", "enable_fake_quant", "disable_fake_quant");
  }
  return source + ForwardWriter(graph, training).run();
}

eval::ScriptModule to_prepared_module(const ir::Graph& graph, std::vector<eval::StateEntry> state,
                                      bool training) {
  eval::ModuleSpec spec{.class_name = "Prepared", .state = std::move(state), .training = training};
  const auto add_flag = [&](std::string_view flag, int64_t value) {
    const std::string name = sformat("qatc.{}", flag);
    if (std::ranges::find(spec.state, name, &eval::StateEntry::name) == spec.state.end())
      spec.state.push_back({name, Tensor::of<int64_t>({}, {value})});
  };
  add_flag("batches", 0);
  add_flag("observer_enabled", 1);
  if (training) {
    add_flag("fake_quant_enabled", 1);
    add_flag("bn_frozen", 0);
  }
  ir::Graph named = graph.clone();
  adopt_constants(named, spec.state);
  spec.computed.push_back({frontend::kGraphAttribute,
                           {.kind = ir::Expr::Kind::String, .text = frontend::to_text(named)}});
  spec.functions = kFakeQuantSource.substr(kFakeQuantSource.find("\ndef "));
  spec.source = prepared_methods(named, training);
  return eval::build_module(spec);
}

}  // namespace qatc::backend
