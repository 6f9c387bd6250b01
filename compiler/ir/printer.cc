#include "compiler/ir/lexer.h"
#include "compiler/ir/text.h"

namespace qatc::ir {
namespace {

struct AttributePrinter {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return float_text(value); }
  std::string operator()(const std::string& value) const { return quote(value); }
  std::string operator()(const Ints& values) const { return sformat("[{}]", join(values, ",")); }
  std::string operator()(const Tensor& tensor) const {
    return sformat("{}{}({})", name_of(tensor.dtype()), to_string(tensor.shape()),
                   print_elements(tensor));
  }
};

bool shows(const Node& node, const Attribute& attribute, Values values) {
  const auto* tensor = std::get_if<Tensor>(&attribute);
  if (!tensor || values == Values::All) return true;
  if (values == Values::Unnamed) return !node.has(&attrs::Constant::name);
  return tensor->size() <= 16 || !node.is(Op::Constant) ||
         (tensor->dtype() == DType::I32 && node.type().quantization);
}

}  // namespace

std::string print_elements(const Tensor& tensor) {
  return with_element_type(tensor.dtype(),
                           [&]<class T>(T) { return join(tensor.values<T>(), ", "); });
}

llvm::DenseMap<const Node*, int32_t> number_nodes(const Graph& graph) {
  llvm::DenseMap<const Node*, int32_t> numbers;
  for (const Node& node : graph) numbers.try_emplace(&node, static_cast<int32_t>(numbers.size()));
  return numbers;
}

std::string print(const Graph& graph, Values values) {
  const auto numbers = number_nodes(graph);
  const auto name = [&](const Node* node) {
    return node ? sformat("%{}", numbers.at(node)) : "none";
  };
  std::string text;
  for (const Node& node : graph) {
    if (!node.is(Op::Output)) text += name(&node) + " = ";
    text += sformat("{}({})", node.name(), join(node.operands(), ", ", name));
    std::vector<std::string> attributes;
    for (const auto& [key, value] : node.attributes()) {
      if (shows(node, value, values))
        attributes.push_back(key + "=" + std::visit(AttributePrinter(), value));
    }
    if (!attributes.empty()) text += sformat(" {{{}}}", join(attributes, ", "));
    if (!node.is(Op::Output)) text += " : " + to_string(node.type());
    if (const Source& source = node.source(); source != Source()) {
      text += sformat(" at [{}]", join(source.modules, ", ", quote));
      if (!source.line.empty()) text += " " + quote(source.line);
    }
    text += '\n';
  }
  return text;
}

}  // namespace qatc::ir
