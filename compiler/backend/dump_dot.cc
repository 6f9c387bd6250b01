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

/// Graphviz reads `&lt;` and its like even in a plain label.
std::string quoted_label(const std::string& text) {
  return ir::quote(llvm::join(llvm::split(text, '&'), "&amp;"));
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
  return quoted_label(join(lines, "\n"));
}

/// A module, with the lines for its own nodes and the modules inside it.
class Cluster {
 public:
  void add(llvm::StringRef path, const std::string& line) {
    ++size_;
    if (path.empty()) {
      lines_ += line;
      return;
    }
    const auto [name, rest] = path.split('.');
    inner_[name.str()].add(rest, line);
  }

  /// A box around one node, or around one other box, would say nothing.
  std::string text(const std::string& path, int& boxes) const {
    std::string body = lines_;
    for (const auto& [name, cluster] : inner_)
      body += cluster.text(path.empty() ? name : path + "." + name, boxes);
    if (path.empty() || size_ == 1 || (lines_.empty() && inner_.size() == 1)) return body;
    return sformat("  subgraph cluster_{} {{\n  label={};\n{}  }}\n", boxes++, quoted_label(path),
                   body);
  }

 private:
  size_t size_ = 0;
  std::string lines_;
  std::map<std::string, Cluster> inner_;
};

}  // namespace

std::string to_dot(const ir::Graph& graph) {
  const auto numbers = ir::number_nodes(graph);
  Cluster model;
  std::string edges;
  for (const Node& node : graph) {
    if (is_inlined(node)) continue;
    const bool int8 = node.is_quantized() || node.type().quantization;
    model.add(node.source().module(),
              sformat("  n{} [label={}, fillcolor=\"{}\"];\n", numbers.at(&node), label(node),
                      int8 ? "#cfe2ff" : "#fff3cd"));
    for (const Node* operand : node.operands()) {
      if (operand && !is_inlined(*operand))
        edges += sformat("  n{} -> n{};\n", numbers.at(operand), numbers.at(&node));
    }
  }
  int boxes = 0;
  return sformat(
      "digraph qatc {{\n"
      "  graph [style=rounded, color=\"#999999\", labeljust=l, fontname=\"Helvetica\"];\n"
      "  node [shape=box, style=\"rounded,filled\", fontname=\"Helvetica\"];\n"
      "{}{}}}\n",
      model.text("", boxes), edges);
}

}  // namespace qatc::backend
