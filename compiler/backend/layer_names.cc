#include "compiler/backend/layer_names.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;

bool is_layer(const Node& node) {
  if (!node.is(Op::Constant)) return !node.is(Op::Output);
  return llvm::any_of(node.users(), [&](const Node* user) {
    return llvm::any_of(llvm::enumerate(user->operands()), [&](const auto& operand) {
      return operand.value() == &node && !is_stored_with(*user, operand.index());
    });
  });
}

std::string usual_name(const Node& node) {
  std::string name = node.is(Op::Input) ? node.get(&attrs::Input::name) : node.source().module();
  if (name.empty()) {
    name = node.def().name;
  } else if (!node.is(Op::Input) && !node.def().has_weights()) {
    name += sformat(".{}", node.def().name);
  }
  // It becomes the name of a file in an archive, which must not lead out of that.
  std::ranges::replace_if(
      name, [](char c) { return !llvm::isAlnum(c) && c != '.' && c != '-'; }, '_');
  if (name.starts_with('.')) name[0] = '_';
  return name;
}

}  // namespace

bool is_stored_with(const Node& layer, size_t operand) {
  const ir::Role role = layer.def().operand(operand).role;
  return (role == ir::Role::Weight || role == ir::Role::Bias) &&
         (!layer.operand(operand) || layer.operand(operand)->is(Op::Constant));
}

llvm::MapVector<const Node*, std::string> name_layers(const ir::Graph& graph) {
  llvm::MapVector<const Node*, std::string> names;
  llvm::StringMap<int> uses;
  for (const Node& node : graph) {
    if (!is_layer(node)) continue;
    const std::string name = usual_name(node);
    const int use = ++uses[name];
    names[&node] = use == 1 ? name : sformat("{}#{}", name, use);
  }
  return names;
}

}  // namespace qatc::backend
