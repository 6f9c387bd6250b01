#include "qatc/report/report.h"

#include <nlohmann/json.hpp>

#include "compiler/ir/expr.h"
#include "qatc/compile.h"

namespace qatc::report {
namespace {

using ir::Node;
using ir::Op;

std::string op_name(const Node& node) {
  if (!node.is(Op::Aten)) return node.name();
  const auto call = ir::Expr::parse(node.get<std::string>("call"));
  return std::string((call.text == "item" ? call.items.at(0) : call).function());
}

/// All that computes on activations, but for the ways into and out of int8, and masks and indices.
bool is_reported(const Node& node) {
  if (node.is(Op::Aten)) return true;
  const bool is_door = llvm::is_contained(
      {Op::Input, Op::Constant, Op::Output, Op::Quantize, Op::Dequantize}, node.op());
  return !is_door && (node.type().is_float() || node.type().quantization);
}

/// The layers at batch 1 or, if the model is tied to another, at that one; and which it was.
std::pair<std::vector<runtime::Layer>, int64_t> example_layers(const ir::Graph& graph) {
  const runtime::Model model = instantiate(graph, {.threads = 1});
  std::vector<Shape> shapes = example_shapes(graph);
  try {
    return {model.layers(shapes), 1};
  } catch (const Error&) {
    const std::vector<const Node*> inputs = graph.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!shapes[i].empty())
        shapes[i][0] = inputs[i]->attributes().get_or<int64_t>("example_batch", 1);
    }
    return {model.layers(shapes), inputs[0]->attributes().get_or<int64_t>("example_batch", 1)};
  }
}

std::string line_of(const FloatNode& node) {
  return sformat("  {}{}: {}", describe(node.source, node.op),
                 node.needs_libtorch ? " in LibTorch" : "", node.reason);
}

std::string size_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return bytes < 1'000'000 ? sformat("{:.1f} kB", size / 1e3) : sformat("{:.1f} MB", size / 1e6);
}

}  // namespace

Report Report::of(const ir::Graph& graph) {
  Report report;
  for (const Node& node : graph) {
    if (!is_reported(node)) continue;
    if (node.is_quantized() || node.type().quantization) {
      ++report.int8_ops[node.name()];
    } else {
      report.float_nodes.push_back({op_name(node), node.source(), node.is(Op::Aten),
                                    node.attributes().get_or<std::string>(
                                        ir::kFloatReason, node.def().rule == ir::QuantRule::None
                                                              ? "it has no int8 form"
                                                              : "its result is needed unrounded")});
    }
  }
  const auto [layers, samples] = example_layers(graph);
  for (const runtime::Layer& layer : layers) {
    report.macs += layer.macs / samples;
    if (layer.op.starts_with("quantized::")) report.int8_macs += layer.macs / samples;
  }
  report.outputs =
      runtime::output_names(graph.output().attributes(), graph.output().operands().size());
  return report;
}

void Report::require_standalone() const {
  std::vector<std::string> lines;
  for (const FloatNode& node : float_nodes) {
    if (node.needs_libtorch) lines.push_back(line_of(node));
  }
  if (lines.empty()) return;
  const size_t count = lines.size();
  lines.resize(std::min<size_t>(count, 10));
  fail("the runtime alone cannot run {} of the model's ops. Drop --standalone, or change them:\n{}",
       count, join(lines, "\n"));
}

std::string Report::summary() const {
  constexpr size_t kListed = 5;
  std::string text = sformat("size   {} -> {}\n", size_text(source_bytes), size_text(output_bytes));
  text += sformat("int8   {:.1f}% of {:.2f} million multiply-accumulates",
                  100 * int8_mac_fraction(), static_cast<double>(macs) / 1e6);
  for (const auto& [op, count] : int8_ops) text += sformat("\n  {:3} {}", count, op);
  text += sformat("\nfloat  {}\n",
                  float_nodes.empty() ? "nothing" : sformat("{} of the ops", float_nodes.size()));
  for (const FloatNode& node : std::span(float_nodes).first(std::min(kListed, float_nodes.size())))
    text += line_of(node) + "\n";
  if (float_nodes.size() > kListed)
    text += sformat("  and {} more, which --report lists\n", float_nodes.size() - kListed);
  return text;
}

std::string Report::to_json() const {
  using Json = nlohmann::ordered_json;
  Json json = {{"int8_mac_fraction", int8_mac_fraction()},
               {"macs", macs},
               {"int8_macs", int8_macs},
               {"source_bytes", source_bytes},
               {"output_bytes", output_bytes},
               {"standalone", std::ranges::none_of(float_nodes, &FloatNode::needs_libtorch)},
               {"outputs", outputs},
               {"int8_ops", int8_ops},
               {"float_nodes", Json::array()}};
  if (calibration_samples) json["calibration_samples"] = *calibration_samples;
  for (const auto& [op, source, needs_libtorch, reason] : float_nodes) {
    json["float_nodes"].push_back({{"op", op},
                                   {"module", source.module()},
                                   {"line", source.line},
                                   {"kernel", needs_libtorch ? "libtorch" : "float"},
                                   {"reason", reason}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace qatc::report
