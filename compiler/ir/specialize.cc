#include "compiler/ir/specialize.h"

#include <llvm/ADT/DenseMap.h>

namespace qatc::ir {
namespace {

std::optional<int64_t> known_size(const NodeSpec& spec) {
  if (spec.op == Op::SizeOf) {
    const int64_t extent = spec.operands[0]->type().shape[spec.attributes.get(&attrs::Axis::axis)];
    return extent == kDynamic ? std::nullopt : std::optional(extent);
  }
  if (spec.op != Op::SizeArithmetic && spec.op != Op::SizeCheck) return std::nullopt;
  const auto a = spec.operands.front()->constant_size();
  const auto b = spec.operands.back()->constant_size();
  if (!a || !b) return std::nullopt;
  if (spec.op == Op::SizeArithmetic)
    return size_arithmetic(spec.attributes.get(&attrs::SizeArithmetic::function), *a, *b);
  check_size(*a, spec.attributes.get(&attrs::Size::value));
  return a;
}

}  // namespace

Graph specialized(const Graph& graph, std::span<const Shape> inputs) {
  Graph result;
  llvm::DenseMap<const Node*, Node*> twins;
  for (size_t input = 0; const Node& node : graph) {
    NodeSpec spec = node.spec();
    for (Node*& operand : spec.operands) operand = twins.lookup(operand);
    if (node.is(Op::Input)) spec.type.shape = inputs[input++];
    const std::optional<int64_t> size = known_size(spec);
    Node* twin = result.append(size ? NodeSpec::size(*size) : std::move(spec));
    twins[&node] = twin;
  }
  result.erase_dead_nodes();
  return result;
}

}  // namespace qatc::ir
