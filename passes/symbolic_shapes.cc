#include "passes/symbolic_shapes.h"

#include <llvm/ADT/Sequence.h>

#include <set>

namespace qatc::passes {
namespace {

using ir::Access;
using ir::Node;
using ir::Op;
using Axes = SymbolicShapes::Axes;
using enum attrs::Attention::Operand;

/// The same axis, counted from the last, of those operands that are not broadcast along it.
template <class Indices>
Axes unless_broadcast(const Node& node, int64_t axis, const Indices& operands) {
  Axes axes;
  for (const size_t index : operands) {
    if (!node.operand(index)) continue;
    const Type& type = node.operand(index)->type();
    const int64_t own = axis + type.rank() - node.type().rank();
    if (own >= 0 && type.shape[own] != 1) axes.push_back({index, own});
  }
  return axes;
}

/// The parallel axes as the op alone tells them, which may yet differ in length.
std::optional<Axes> axes_behind(const Node& node, int64_t axis) {
  const auto all = [&] { return unless_broadcast(node, axis, llvm::seq(node.operands().size())); };
  const auto input_if = [](bool holds, int64_t from) {
    return holds ? std::optional(Axes{{0, from}}) : std::nullopt;
  };
  const int64_t rank = node.type().rank();
  const Access access = node.def().access;
  if (access == Access::Elementwise || access == Access::Aligned) return all();
  if (access == Access::AlongAxis && axis != node.get(&attrs::Axis::axis)) return all();
  if (access == Access::ByRow) return input_if(axis < rank - 1, axis);
  switch (node.op()) {
    case Op::Embedding:
      return input_if(axis < rank - 1, axis);
    case Op::LayerNorm:
      return input_if(axis < node.get(&attrs::LayerNorm::axis), axis);
    case Op::Reduce: {
      const auto [function, first, last] = node.as<attrs::Reduce>();
      return input_if(axis < first || axis > last, axis);
    }
    case Op::Flatten: {
      const auto [first, last] = node.as<attrs::Flatten>();
      return input_if(axis != first, axis < first ? axis : axis + last - first);
    }
    case Op::Permute:
      return input_if(true, node.get(&attrs::Permute::order)[axis]);
    case Op::Attention:
      if (axis == rank - 1) return std::nullopt;
      return axis == rank - 2
                 ? unless_broadcast(node, axis, std::array{kQuery, kBias})
                 : unless_broadcast(node, axis, std::array{kQuery, kKey, kValue, kBias});
    default:
      return std::nullopt;
  }
}

}  // namespace

SymbolicShapes::SymbolicShapes(const ir::Graph& graph) {
  for (const Node& node : graph) {
    Extents extents;
    if (node.type().dtype == DType::Size) extents.push_back(infer_size(node));
    for (const auto [axis, known] : llvm::enumerate(node.type().shape)) {
      extents.push_back(known == kDynamic ? infer_extent(node, static_cast<int64_t>(axis))
                                          : Extent::fixed(known));
    }
    shapes_[&node] = std::move(extents);
    if (node.is(Op::SizeCheck)) learn_from(node);
  }
}

SymbolicShapes::Extents SymbolicShapes::of(const Node& node) const {
  Extents extents = shapes_.at(&node);
  for (Extent& extent : extents) extent = oldest_equal(extent);
  return extents;
}

std::optional<Axes> SymbolicShapes::parallel_axes(const Node& node, int64_t axis) const {
  const auto axes = node.is(Op::Reshape) ? kept_by_reshape(node, axis) : axes_behind(node, axis);
  const auto is_as_long = [&](OperandAxis each) {
    return of(*node.operand(each.operand))[each.axis] == of(node)[axis];
  };
  return axes && !axes->empty() && llvm::all_of(*axes, is_as_long) ? axes : std::nullopt;
}

Extent SymbolicShapes::oldest_equal(Extent extent) const {
  while (older_.contains(extent)) extent = older_.at(extent);
  return extent;
}

Extent SymbolicShapes::infer_size(const Node& size) {
  if (const auto known = size.constant_size()) return Extent::fixed(*known);
  if (size.is(Op::SizeOf)) return of(size.input())[size.get(&attrs::Axis::axis)];
  if (!size.is(Op::SizeArithmetic)) return fresh();
  const std::tuple operation{size.get(&attrs::SizeArithmetic::function), value_of(size.input()),
                             value_of(*size.operand(1))};
  return arithmetic_.try_emplace(operation, fresh()).first->second;
}

Extent SymbolicShapes::infer_extent(const Node& node, int64_t axis) {
  if (node.is(Op::Reshape) || node.is(Op::Expand)) {
    const Extent size = value_of(*node.operand(axis + 1));
    return size == Extent::fixed(-1) ? leftover_of(node).value_or(fresh()) : size;
  }
  if (node.is(Op::Arange) && node.input().constant_size() == 0 &&
      node.operand(2)->constant_size() == 1)
    return value_of(*node.operand(1));

  std::set<Extent> extents;
  for (const auto [operand, from] : axes_behind(node, axis).value_or(Axes())) {
    // A bias has to fit the scores.
    if (!node.is(Op::Attention) || operand != kBias)
      extents.insert(of(*node.operand(operand))[from]);
  }
  // An op that does not broadcast has shown them all to be equal.
  const bool are_equal = extents.size() == 1 || node.is(Op::Add) || node.is(Op::Cat);
  return are_equal && !extents.empty() ? *extents.begin() : fresh();
}

/// What a size of -1 stands for, if the other sizes leave of the input a number or one symbol.
std::optional<Extent> SymbolicShapes::leftover_of(const Node& reshape) const {
  std::multiset<Extent> symbols;
  Shape numbers;
  for (const Extent extent : of(reshape.input()))
    extent.is_symbol ? void(symbols.insert(extent)) : numbers.push_back(extent.number);
  int64_t factor = element_count(numbers);
  for (const Node* size : reshape.operands().drop_front()) {
    const Extent taken = value_of(*size);
    if (taken == Extent::fixed(-1)) continue;
    if (taken.is_symbol ? !symbols.extract(taken) : taken.number < 1 || factor % taken.number != 0)
      return std::nullopt;
    if (!taken.is_symbol) factor /= taken.number;
  }
  if (symbols.empty()) return Extent::fixed(factor);
  return symbols.size() == 1 && factor == 1 ? std::optional(*symbols.begin()) : std::nullopt;
}

void SymbolicShapes::learn_from(const Node& check) {
  const Node& size = check.input();
  if (!size.is(Op::SizeArithmetic) || check.get(&attrs::Size::value) != 1 ||
      size.get(&attrs::SizeArithmetic::function) != SizeFunction::Eq)
    return;
  const auto [older, newer] = std::minmax({value_of(size.input()), value_of(*size.operand(1))});
  if (newer.is_symbol && newer != older) older_[newer] = older;
}

/// A reshape keeps an axis if it keeps all that stand before it, or all that stand after it.
std::optional<Axes> SymbolicShapes::kept_by_reshape(const Node& reshape, int64_t axis) const {
  const Extents input = of(reshape.input());
  const Extents result = of(reshape);
  const llvm::ArrayRef from(input);
  const llvm::ArrayRef to(result);
  const auto count = static_cast<size_t>(axis);
  if (from.take_front(count + 1) == to.take_front(count + 1)) return Axes{{0, axis}};
  if (from.take_back(to.size() - count) == to.drop_front(count))
    return Axes{{0, axis + std::ssize(from) - std::ssize(to)}};
  return std::nullopt;
}

}  // namespace qatc::passes
