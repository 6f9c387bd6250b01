#include "compiler/frontend/arguments.h"

#include <llvm/ADT/STLExtras.h>

namespace qatc::frontend {
namespace {

using ir::Node;
using Kind = ir::Expr::Kind;

constexpr std::string_view kComputed = "one of its options is computed";

bool is_size(const Node* node) { return node && node->type().dtype == DType::Size; }

}  // namespace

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

Node* Arguments::node(const ir::Expr& argument) const {
  if (argument.text == "aten::scalar_tensor" && argument.kind == Kind::Call)
    return node(argument.items.at(0));
  return argument.kind == Kind::Operand ? call_.operands.at(argument.integer).node : nullptr;
}

Node* Arguments::tensor(const ir::Expr& argument) const {
  Node* found = node(argument);
  require(found, "it has no kernel for a plain number");
  require(found->type().dtype != DType::C64, "it has no kernel for complex numbers");
  return is_size(found) ? builder_.boxed(found, DType::I64) : found;
}

Node* Arguments::data(const ir::Expr& argument) const {
  Node* found = tensor(argument);
  require(found->type().is_float(), "it has a kernel for float32 alone");
  return found;
}

Node* Arguments::parameter(std::string_view name) const {
  if (!has(name)) return nullptr;
  Node* found = tensor((*this)[name]);
  require(found->type().is_float() && !builder_.depends_on_input(found),
          sformat("its {} is no float32 constant", name));
  return found;
}

Node* Arguments::value(const ir::Expr& argument, DType dtype) const {
  if (node(argument)) return builder_.cast(tensor(argument), dtype);
  const Tensor literal = argument.kind == Kind::Float
                             ? Tensor::of<double>({}, {argument.real})
                             : Tensor::of<int64_t>({}, {integer(argument)});
  return builder_.cast(
      builder_.add(ir::NodeSpec::constant(dtype == DType::F32 ? literal.cast(dtype) : literal)),
      dtype);
}

Shape Arguments::example(const ir::Expr& argument) const {
  return argument.kind == Kind::Operand ? call_.operands.at(argument.integer).example : Shape();
}

bool Arguments::is_floating(const ir::Expr& argument) const {
  const Node* found = node(argument);
  return found ? found->type().is_float() || found->type().dtype == DType::F64
               : argument.kind == Kind::Float;
}

std::optional<double> Arguments::number(const ir::Expr& argument) const {
  if (argument.kind == Kind::Float) return argument.real;
  if (argument.kind == Kind::Int || argument.kind == Kind::Bool)
    return static_cast<double>(argument.integer);
  const Node* found = node(argument);
  if (found && found->is(ir::Op::SizeConstant))
    return static_cast<double>(found->get(&attrs::Size::value));
  const bool is_literal = found && found->is(ir::Op::Constant) && found->type().rank() == 0 &&
                          !found->has(&attrs::Constant::name);
  return is_literal ? std::optional(found->value().cast(DType::F64).values<double>()[0])
                    : std::nullopt;
}

int64_t Arguments::integer(const ir::Expr& argument) const {
  if (argument.kind == Kind::Int || argument.kind == Kind::Bool) return argument.integer;
  const Node* found = node(argument);
  require(found && found->is(ir::Op::SizeConstant), kComputed);
  return found->get(&attrs::Size::value);
}

double Arguments::real(const ir::Expr& argument) const {
  const std::optional<double> found = number(argument);
  require(found.has_value(), kComputed);
  return *found;
}

Ints Arguments::integers(std::string_view name) const {
  const ir::Expr& list = (*this)[name];
  if (list.kind != Kind::List) return {integer(list)};
  Ints values;
  for (const ir::Expr& item : list.items) values.push_back(integer(item));
  return values;
}

Ints Arguments::integers(std::string_view name, int64_t count) const {
  const Ints values = integers(name);
  require(values.size() == 1 || std::ssize(values) == count,
          "its options do not fit its input's axes");
  return values.size() == 1 ? Ints(count, values[0]) : values;
}

Ints Arguments::axes(std::string_view name, int64_t of) const {
  require(of > 0, "its input is a lone number");
  Ints values = integers(name);
  for (int64_t& axis : values) axis = (axis + of) % of;
  return values;
}

Node* Arguments::size(const ir::Expr& argument) const {
  return is_size(node(argument)) ? node(argument) : builder_.size(integer(argument));
}

std::vector<Node*> Arguments::sizes(std::string_view name) const {
  const ir::Expr& list = (*this)[name];
  if (list.kind != Kind::List) return {size(list)};
  std::vector<Node*> nodes;
  for (const ir::Expr& item : list.items) nodes.push_back(size(item));
  return nodes;
}

}  // namespace qatc::frontend
