#include "compiler/backend/script_writer.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

#include "compiler/eval/aten_form.h"
#include "compiler/ir/lexer.h"
#include "compiler/ir/text.h"
#include "runtime/base/geometry.h"

namespace qatc::backend {
namespace {

using ir::Op;
using Kind = ir::Expr::Kind;

std::string spell_call(const ir::Expr& call, const std::vector<std::string>& items) {
  if (call.text == "device") return "_device";
  if (call.text == "item") return sformat("{}[{}]", items.at(0), items.at(1));
  if (call.text == "tuple")
    return sformat("({}{})", join(items, ", "), items.size() == 1 ? "," : "");
  if (call.text == "dict") {
    std::vector<std::string> entries;
    for (size_t i = 0; i + 1 < items.size(); i += 2)
      entries.push_back(items[i] + ": " + items[i + 1]);
    return sformat("{{{}}}", join(entries, ", "));
  }
  const auto [space, function] = llvm::StringRef(call.function()).split("::");
  return sformat("{}.{}({})", space.str(), function.str(), join(items, ", "));
}

}  // namespace

ScriptWriter::ScriptWriter(const ir::Graph& graph)
    : graph_(graph), numbers_(ir::number_nodes(graph)) {}

std::string ScriptWriter::name(const ir::Node* node, std::string_view role) const {
  if (!node) return "None";
  if (node->is(Op::Input) && role == "v") return node->get(&attrs::Input::name);
  return sformat("_{}{}", role, numbers_.at(node));
}

std::vector<std::string> ScriptWriter::operands(const ir::Node& node) const {
  std::vector<std::string> names;
  for (const ir::Node* operand : node.operands()) names.push_back(name(operand));
  return names;
}

std::string ScriptWriter::spell(const ir::Expr& expr, std::span<const std::string> operands) {
  std::vector<std::string> items;
  for (const ir::Expr& item : expr.items) {
    items.push_back((item.keyword.empty() || expr.text == "tuple" ? "" : item.keyword + "=") +
                    spell(item, operands));
  }
  switch (expr.kind) {
    case Kind::Bool:
      return expr.integer ? "True" : "False";
    case Kind::Int:
      return std::to_string(expr.integer);
    case Kind::Float:
      return std::isfinite(expr.real) ? ir::float_text(expr.real)
                                      : sformat("float(\"{}\")", expr.real);
    case Kind::String:
      return ir::quote(expr.text);
    case Kind::Operand:
      return operands[expr.integer];
    case Kind::List:
      return sformat("[{}]", join(items, ", "));
    case Kind::Call:
      return spell_call(expr, items);
    case Kind::None:
      break;
  }
  return "None";
}

std::string ScriptWriter::state(std::string_view path) {
  std::string source = "self";
  for (const llvm::StringRef part : llvm::split(path, '.'))
    source = sformat("getattr({}, {})", source, ir::quote(part));
  return source;
}

void ScriptWriter::plain(const ir::Node& node) {
  if (node.is(Op::Input)) return;
  if (node.is(Op::Output)) {
    const auto structure = ir::Expr::parse(node.get(&attrs::Output::structure));
    return line("return {}", spell(structure, operands(node)));
  }
  if (node.is(Op::SizeCheck)) {
    return line("assert {} == {}, {}", name(&node.input()), node.get(&attrs::Size::value),
                ir::quote(kOtherSizeMessage));
  }
  const std::string call = spell(eval::aten_form(node.spec()), operands(node));
  // In Python, `aten.add` of two numbers is a tensor, which not every op takes as a size.
  line("{} = {}", name(&node), node.is(Op::SizeArithmetic) ? sformat("int({})", call) : call);
}

std::string ScriptWriter::finish() const {
  const auto inputs = graph_.inputs();
  const auto parameter = [&](const ir::Node* input) { return name(input) + ": Tensor"; };
  return sformat("def forward(self, {}):\n    _device = {}.device\n{}",
                 join(inputs, ", ", parameter), name(inputs.at(0)), body_);
}

}  // namespace qatc::backend
