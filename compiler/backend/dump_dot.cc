#include <llvm/ADT/StringExtras.h>

#include "compiler/backend/dump.h"
#include "compiler/ir/lexer.h"
#include "compiler/ir/text.h"

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;

bool is_inlined(const Node& node) {
  return node.is(Op::Constant) || node.is(Op::SizeConstant) ||
         (node.is(Op::Dequantize) && is_inlined(node.input()));
}

std::string brief(const Type& type) {
  std::string text = to_string(Type{type.dtype, type.shape});
  if (type.is_per_token()) return text + " scale for each token";
  if (const auto& q = type.quantization) {
    const auto [least, most] = std::ranges::minmax(q->scales);
    text += least == most ? sformat(" scale {:.4g}", least)
                          : sformat(" scales {:.3g} to {:.3g}", least, most);
    if (type.dtype == DType::U8) text += sformat(", zero point {}", q->zero_point);
  }
  return text;
}

std::string label(const Node& node) {
  std::vector<std::string> lines = {node.name()};
  if (node.is(Op::Aten)) lines[0] = node.get(&attrs::Call::call).substr(0, 60);
  if (node.is(Op::Input)) lines.push_back(node.get(&attrs::Input::name));
  if (!node.source().modules.empty()) lines.push_back(join(node.source().modules, " + "));
  for (const auto [index, operand] : llvm::enumerate(node.operands())) {
    if (!operand || !is_inlined(*operand) || operand->is(Op::SizeConstant)) continue;
    const Node& constant = operand->is(Op::Dequantize) ? operand->input() : *operand;
    lines.push_back(sformat("{}: {}", node.def().operand(index).name, brief(constant.type())));
  }
  if (!node.is(Op::Output)) lines.push_back(brief(node.type()));
  // Graphviz reads `&lt;` and its like even in a plain label.
  return ir::quote(llvm::join(llvm::split(join(lines, "\n"), '&'), "&amp;"));
}

}  // namespace

std::string to_dot(const ir::Graph& graph) {
  const auto numbers = ir::number_nodes(graph);
  std::string text =
      "digraph qatc {\n  node [shape=box, style=\"rounded,filled\", fontname=\"Helvetica\"];\n";
  for (const Node& node : graph) {
    if (is_inlined(node)) continue;
    const bool int8 = node.is_quantized() || node.type().quantization;
    text += sformat("  n{} [label={}, fillcolor=\"{}\"];\n", numbers.at(&node), label(node),
                    int8 ? "#cfe2ff" : "#fff3cd");
    for (const Node* operand : node.operands()) {
      if (operand && !is_inlined(*operand))
        text += sformat("  n{} -> n{};\n", numbers.at(operand), numbers.at(&node));
    }
  }
  return text + "}\n";
}

}  // namespace qatc::backend
