#include "compiler/frontend/symbol.h"

#include <torch/csrc/jit/ir/ir.h>

namespace qatc::frontend {

using c10::IValue;
using Values = std::vector<IValue>;

Symbol* as_symbol(const IValue& value) {
  return value.isCapsule() ? static_cast<Symbol*>(value.toCapsule().get()) : nullptr;
}

IValue make_symbol(IValue example, std::shared_ptr<Variable> variable, ir::Node* size) {
  auto symbol = c10::make_intrusive<Symbol>();
  symbol->example = std::move(example);
  symbol->variable = std::move(variable);
  symbol->size = size;
  return IValue::make_capsule(std::move(symbol));
}

IValue map_leaves(const IValue& value, const std::function<IValue(const IValue&)>& change) {
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue& item : value.toListRef()) list.push_back(map_leaves(item, change));
    return list;
  }
  if (value.isGenericDict()) {
    c10::impl::GenericDict dict = value.toGenericDict().copy();
    for (const auto& entry : dict) entry.setValue(map_leaves(entry.value(), change));
    return dict;
  }
  if (!value.isTuple()) return change(value);
  Values items;
  for (const IValue& item : value.toTupleRef().elements())
    items.push_back(map_leaves(item, change));
  const auto type = value.toTupleRef().type();
  return type->schema() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                        : c10::ivalue::Tuple::create(std::move(items));
}

bool any_symbol(const IValue& value, const std::function<bool(const Symbol&)>& test) {
  bool found = false;
  map_leaves(value, [&](const IValue& leaf) {
    found = found || (as_symbol(leaf) && test(*as_symbol(leaf)));
    return leaf;
  });
  return found;
}

IValue example_of(const IValue& value) {
  if (!any_symbol(value, [](const Symbol&) { return true; })) return value;  // A list stays itself.
  return map_leaves(
      value, [](const IValue& leaf) { return as_symbol(leaf) ? as_symbol(leaf)->example : leaf; });
}

at::Scalar number_in(const IValue& example) {
  return example.isTensor() ? example.toTensor().item() : example.toScalar();
}

Values run(const torch::jit::Node& node, Values stack) {
  // An op such as format is told how many arguments it has.
  if (node.getOperator().hasOperation() && node.schema().is_vararg())
    stack.emplace_back(std::ssize(stack));
  node.getOperation()(stack);
  return stack;
}

Values run_on_examples(const torch::jit::Node& node, Values arguments) {
  for (IValue& argument : arguments) argument = example_of(argument);
  return run(node, std::move(arguments));
}

}  // namespace qatc::frontend
