#include "qatc/report/report.h"

#include "compiler/ir/expr.h"
#include "qatc/compile.h"

namespace qatc::report {
namespace {

using ir::Node;
using ir::Op;

std::string line_of(const FloatNode& node) {
  return sformat("  {}{}: {}", describe(node.source, node.op),
                 node.needs_libtorch ? " in LibTorch" : "", node.reason);
}

}  // namespace

std::string op_name(const Node& node) {
  if (!node.is(Op::Aten)) return node.name();
  const auto call = ir::Expr::parse(node.get(&attrs::Call::call));
  return std::string((call.text == "item" ? call.items.at(0) : call).function());
}

bool is_int8(const Node& node) { return node.is_quantized() || node.type().quantization; }

bool is_reported(const Node& node) {
  if (node.is(Op::Aten)) return true;
  const bool is_door = llvm::is_contained(
      {Op::Input, Op::Constant, Op::Output, Op::Quantize, Op::Dequantize}, node.op());
  return !is_door && (node.type().is_float() || node.type().quantization);
}

std::string float_reason(const Node& node) {
  if (node.attributes().has(&attrs::KeptFloat::reason))
    return node.attributes().get(&attrs::KeptFloat::reason);
  return node.def().rule == ir::QuantRule::None ? "it has no int8 form"
                                                : "its result is needed unrounded";
}

std::string size_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return bytes < 1'000'000 ? sformat("{:.1f} kB", size / 1e3) : sformat("{:.1f} MB", size / 1e6);
}

std::vector<Shape> smallest_shapes(const ir::Graph& graph, const runtime::Model& model) {
  std::vector<Shape> shapes = example_shapes(graph);
  try {
    model.layers(shapes);
  } catch (const Error&) {
    for (auto [shape, input] : llvm::zip_equal(shapes, graph.inputs()))
      shape = input->as<attrs::Input>().example_as_given();
  }
  return shapes;
}

Report Report::of(const ir::Graph& graph) {
  Report report;
  for (const Node& node : graph) {
    if (!is_reported(node)) continue;
    if (is_int8(node)) {
      ++report.int8_ops[node.name()];
    } else {
      report.float_nodes.push_back(
          {op_name(node), node.source(), node.is(Op::Aten), float_reason(node)});
    }
  }
  const runtime::Model model = instantiate(graph, {.threads = 1});
  const std::vector<Shape> shapes = smallest_shapes(graph, model);
  const int64_t samples = shapes[0].empty() ? 1 : shapes[0][0];
  for (const runtime::Layer& layer : model.layers(shapes)) {
    report.macs += layer.macs / samples;
    if (layer.is_quantized) report.int8_macs += layer.macs / samples;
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

}  // namespace qatc::report
