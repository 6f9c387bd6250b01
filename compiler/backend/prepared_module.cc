#include "compiler/backend/prepared_module.h"

#include <set>

#include "compiler/backend/prepared_library.h"
#include "compiler/backend/script_writer.h"
#include "compiler/eval/aten_form.h"
#include "compiler/eval/module_spec.h"
#include "compiler/frontend/prepared.h"
#include "compiler/ir/lexer.h"
#include "compiler/ir/rounding.h"
#include "compiler/ir/text.h"

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;

const char* python(bool value) { return value ? "True" : "False"; }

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
      out_.line("_simulate = bool(self.qatc.fake_quant_enabled) and (_observe or _batches > 0)");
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
                       ScriptWriter::state(node.get<std::string>("name")));
    }
    if (node.is(Op::Observe) || node.is(Op::FakeQuant)) return marker(node);
    if (training_ && node.is(Op::Dropout)) return dropout(node);
    if (training_ && node.is(Op::BatchNorm)) {
      out_.line("{} = {}", out_.name(&node), batch_norm(node, out_.name(&node.input()), "_live"));
      return activate(node);
    }
    if (training_ && node.def().rule == ir::QuantRule::Weighted) return layer(node);
    if (training_ && node.is(Op::Embedding) && node.attributes().has("weight_bits"))
      return embedding(node);
    out_.plain(node);
  }

  void marker(const Node& node) {
    const std::string operands = join(out_.operands(node), ", ");
    const auto& observer = node.get<std::string>("observer");
    const auto [bits, power_of_two] = ir::Rounding::of(node);
    const std::string rounding = sformat("{}, {}", (1 << bits) - 1, python(power_of_two));
    const bool learned = observer == "learned";
    if (learned) {
      out_.line("if _observe and _batches == 0:");
      out_.line("    self._fit_range({}, {}, {})", out_.name(&node.input()),
                out_.name(node.operand(2)), rounding);
      out_.line("    {}.copy_({})", out_.name(node.operand(1)), out_.name(node.operand(2)));
    } else {
      out_.line("if _observe:");
      out_.line("    self._{}({}{})", observer == "percentile" ? "histogram" : observer, operands,
                observer == "moving_average" ? ", _batches" : "");
    }
    out_.line("{} = {}", out_.name(&node), out_.name(&node.input()));
    if (node.is(Op::Observe)) return;
    out_.line("{} = {}", out_.name(&node, "scale"),
              out_.name(node.operand(1)));  // Read only if set below.
    out_.line("if _simulate:");
    out_.line("    {}, {} = self._{}fake_quant({}, {}{})", out_.name(&node),
              out_.name(&node, "scale"), learned ? "learned_" : "", operands, rounding,
              learned ? ", _observe" : "");
  }

  void dropout(const Node& node) {
    out_.line("{} = aten.{}dropout({}, {}, self.training)", out_.name(&node),
              node.attributes().flag("whole_channels") ? "feature_" : "", out_.name(&node.input()),
              ir::float_text(node.get<double>("p")));
  }

  /// Gamma, beta, mean and variance are the last four operands.
  std::string statistics(const Node& node) const {
    return join(node.operands().take_back(4), ", ",
                [&](const Node* operand) { return out_.name(operand); });
  }

  std::string batch_norm(const Node& node, const std::string& input, std::string_view live) const {
    return sformat("aten.batch_norm({}, {}, {}, {}, {}, True)", input, statistics(node), live,
                   ir::float_text(node.attributes().get_or("momentum", 0.0)),
                   ir::float_text(node.get<double>("eps")));
  }

  void activate(const Node& node) {
    if (node.activation() == Activation::None) return;
    out_.line("{0} = aten.{1}({0})", out_.name(&node),
              node.activation() == Activation::Relu ? "relu" : "relu6");
  }

  static std::string scheme_of(const Node& layer) {
    return sformat("{}, {}, {}, {}", (1 << (layer.get<int64_t>("weight_bits") - 1)) - 1,
                   python(layer.attributes().flag("per_channel")),
                   python(layer.attributes().flag("pair_safe")),
                   python(layer.attributes().flag("power_of_two")));
  }

  void embedding(const Node& node) {
    const std::string table = out_.name(&node, "weight");
    out_.line("{} = {}", table, out_.name(node.operand(1)));
    out_.line("if _simulate:");
    out_.line("    {0} = self._quantize_table({0}, {1})", table, scheme_of(node));
    out_.line(
        "{} = {}", out_.name(&node),
        ScriptWriter::spell(eval::aten_form(node.spec()), {{out_.name(&node.input()), table}}));
  }

  /// A conv or linear. With frozen statistics it runs the very weights that conversion makes.
  void layer(const Node& node) {
    const std::string result = out_.name(&node);
    const std::string weight = out_.name(&node, "weight");
    const std::string bias = out_.name(&node, "bias");
    const bool rounded = node.attributes().has("weight_bits");
    const std::string scheme = rounded ? scheme_of(node) : "";
    const std::optional<Op> unfused = node.def().without_batch_norm();
    ir::NodeSpec bare = node.spec();
    bare.op = unfused.value_or(node.op());
    bare.activation = Activation::None;
    bare.operands = {&node.input(), node.operand(1),
                     node.operand(1)};  // The bias is never left out.
    const std::string apply =
        ScriptWriter::spell(eval::aten_form(bare), {{out_.name(&node.input()), weight, bias}});

    out_.line("{} = {}", weight, out_.name(node.operand(1)));
    out_.line("{} = {}", bias,
              node.operand(2) ? out_.name(node.operand(2))
                              : sformat("{0}.new_zeros([{0}.size(0)])", weight));
    const std::string_view indent = unfused ? "    " : "";
    if (unfused) {
      const std::string eps = ir::float_text(node.get<double>("eps"));
      out_.line("if _live:");
      if (rounded) {
        out_.line("    if _simulate:");
        out_.line("        {0} = self._live_weight({0}, {1}, {2}, {3}, {4})", weight,
                  out_.name(node.operand(3)), out_.name(node.operand(6)), eps, scheme);
      }
      out_.line("    {} = {}", result, batch_norm(node, apply, "True"));
      out_.line("else:");
      out_.line("    {0}, {1} = self._fold({0}, {1}, {2}, {3})", weight, bias, statistics(node),
                eps);
    }
    if (rounded) {
      out_.line("{}if _simulate:", indent);
      out_.line("{0}    {1}, {2} = self._quantize_layer({1}, {2}, {3}, {4})", indent, weight, bias,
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
    if (!node.attributes().has("name"))
      graph.set_attribute(node, "name", sformat("qatc.constant_{}", unnamed++));
    const auto& name = node.get<std::string>("name");
    const bool trainable = node.attributes().flag("trainable");
    if (known.insert(name).second) state.push_back({name, node.value(), trainable, trainable});
  }
}

}  // namespace

eval::ScriptModule to_prepared_module(const ir::Graph& graph, std::vector<eval::StateEntry> state,
                                      bool training) {
  if (llvm::any_of(state, [](const auto& entry) { return entry.name.starts_with("qatc."); })) {
    fail("the model has a submodule named 'qatc', which is the name of qatc's own; rename it");
  }
  eval::ModuleSpec spec{.class_name = "Prepared", .state = std::move(state), .training = training};
  const auto add_flag = [&](std::string_view name, int64_t value) {
    spec.state.push_back({sformat("qatc.{}", name), Tensor::of<int64_t>({}, {value})});
  };
  add_flag("batches", 0);
  add_flag("observer_enabled", 1);
  if (training) {
    add_flag("fake_quant_enabled", 1);
    add_flag("bn_frozen", 0);
  }
  ir::Graph named = graph.clone();
  adopt_constants(named, spec.state);
  const std::string text = sformat("{}{}\n{}", frontend::kGraphHeader, frontend::kGraphVersion,
                                   ir::print(named, ir::Values::Unnamed));
  spec.computed.push_back(
      {frontend::kGraphAttribute, {.kind = ir::Expr::Kind::String, .text = text}});
  spec.source = sformat("{}{}\n{}", observer_methods(), training ? training_methods() : "",
                        ForwardWriter(named, training).run());
  return eval::build_module(spec);
}

}  // namespace qatc::backend
