#include "compiler/frontend/arguments.h"

namespace qatc::frontend {

using Kind = ir::Expr::Kind;

void Arguments::require(bool condition, std::string_view reason) {
  if (!condition) throw Unsupported{std::string(reason)};
}

bool Arguments::has(std::string_view name) const {
  return llvm::is_contained(call_.names, name) && (*this)[name].kind != Kind::None;
}

const ir::Expr& Arguments::operator[](std::string_view name) const {
  const auto found = llvm::find(call_.names, name);
  require(found != call_.names.end(), "this form of it has no kernel");
  return call_.expr.items.at(found - call_.names.begin());
}

const AtenCall::Operand& Arguments::operand(const ir::Expr& argument) const {
  require(argument.kind == Kind::Operand, "it has no kernel for a plain number");
  return call_.operands.at(argument.integer);
}

ir::Node* Arguments::data(const ir::Expr& argument) const {
  ir::Node* node = operand(argument).node;
  require(node->type().is_float(), "it has a kernel for float32 alone");
  require(builder_.depends_on_input(node), "it has no kernel for a constant operand");
  return node;
}

ir::Node* Arguments::image() const {
  require(rank() == 4, "it has a kernel for batches of 2-D images alone");
  return data();
}

ir::Node* Arguments::parameter(std::string_view name) const {
  if (!has(name)) return nullptr;
  ir::Node* node = operand((*this)[name]).node;
  require(node->type().is_float() && !builder_.depends_on_input(node),
          sformat("its {} is no float32 constant", name));
  return node;
}

int64_t Arguments::integer(const ir::Expr& argument) const {
  require(argument.kind == Kind::Int || argument.kind == Kind::Bool,
          "one of its options is computed");
  return argument.integer;
}

double Arguments::real(const ir::Expr& argument) const {
  return argument.kind == Kind::Float ? argument.real : static_cast<double>(integer(argument));
}

Ints Arguments::integers(std::string_view name) const {
  const ir::Expr& list = (*this)[name];
  if (list.kind != Kind::List) return {integer(list)};
  Ints values;
  for (const ir::Expr& item : list.items) values.push_back(integer(item));
  return values;
}

Ints Arguments::pair(std::string_view name) const {
  const Ints values = integers(name);
  require(values.size() == 1 || values.size() == 2, "it has a kernel for 2-D alone");
  return {values.front(), values.back()};
}

std::vector<ir::Node*> Arguments::sizes(std::string_view name) const {
  std::vector<ir::Node*> nodes;
  for (const ir::Expr& item : (*this)[name].items) {
    nodes.push_back(item.kind == Kind::Operand ? operand(item).node : builder_.size(integer(item)));
  }
  return nodes;
}

}  // namespace qatc::frontend
