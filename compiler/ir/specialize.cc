#include "compiler/ir/specialize.h"

#include <llvm/ADT/DenseMap.h>

#include "runtime/base/indexing.h"

namespace qatc::ir {
namespace {

/// Whether it is a check that is known to hold. One that is known to fail is an Error.
bool is_settled_check(const NodeSpec& spec) {
  const auto size = spec.op == Op::SizeCheck ? spec.operands[0]->constant_size() : std::nullopt;
  if (size) check_size(*size, spec.attributes.get(&attrs::Size::value));
  return size.has_value();
}

/// Where all of a reshape is known, this checks its sizes, and finds the one that is -1.
void settle_reshape(NodeSpec& spec, Graph& graph) {
  if (spec.op != Op::Reshape || llvm::is_contained(spec.operands[0]->type().shape, kDynamic))
    return;
  Shape sizes;
  for (const Node* size : llvm::drop_begin(spec.operands)) {
    if (!size->constant_size()) return;
    sizes.push_back(size->constant_size().value());
  }
  for (size_t i = 1; const int64_t extent : reshaped_shape(spec.operands[0]->type().shape, sizes))
    spec.operands[i++] = graph.append(NodeSpec::size(extent));
}

}  // namespace

std::optional<int64_t> known_size(const NodeSpec& spec) {
  if (spec.op == Op::SizeOf) {
    const int64_t extent = spec.operands[0]->type().shape[spec.attributes.get(&attrs::Axis::axis)];
    return extent == kDynamic ? std::nullopt : std::optional(extent);
  }
  if (spec.op != Op::SizeArithmetic) return std::nullopt;
  const auto a = spec.operands[0]->constant_size();
  const auto b = spec.operands[1]->constant_size();
  if (!a || !b) return std::nullopt;
  return size_arithmetic(spec.attributes.get(&attrs::SizeArithmetic::function), *a, *b);
}

Graph specialized(const Graph& graph, std::span<const Shape> inputs) {
  Graph result;
  llvm::DenseMap<const Node*, Node*> twins;
  for (size_t input = 0; const Node& node : graph) {
    NodeSpec spec = node.spec();
    for (Node*& operand : spec.operands) operand = twins.lookup(operand);
    if (node.is(Op::Input)) spec.type.shape = inputs[input++];
    settle_reshape(spec, result);
    const std::optional<int64_t> size =
        is_settled_check(spec) ? spec.operands[0]->constant_size() : known_size(spec);
    Node* twin = result.append(size ? NodeSpec::size(*size) : std::move(spec));
    twins[&node] = twin;
  }
  result.erase_dead_nodes();
  return result;
}

}  // namespace qatc::ir
