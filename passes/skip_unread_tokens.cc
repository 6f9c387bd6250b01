#include "passes/skip_unread_tokens.h"

#include "passes/symbolic_shapes.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

/// The first or the last `count` positions along an axis, or all if there are fewer.
struct Part {
  int64_t axis;
  bool is_last;
  int64_t count;

  Part along(int64_t other) const { return {other, is_last, count}; }
  bool operator==(const Part&) const = default;
};

/// A part of its input in which a slice finds the same elements, at the same bounds.
std::optional<Part> part_read_by(const Node& slice) {
  const std::optional<int64_t> start = slice.operand(1)->constant_size();
  const std::optional<int64_t> end = slice.operand(2)->constant_size();
  if (!start || !end || *start < -kMaxElements) return std::nullopt;
  const int64_t axis = slice.get(&attrs::Slice::axis);
  const bool is_open = *end >= kMaxElements;
  if (*start >= 0 && *end > 0 && !is_open) return Part{axis, false, *end};
  if (*start < 0 && (*end < 0 || is_open)) return Part{axis, true, -*start};
  return std::nullopt;
}

class Skipper {
 public:
  explicit Skipper(ir::Graph& graph) : graph_(graph), shapes_(graph) {}

  void run() {
    for (const Node& node : llvm::reverse(graph_)) decide(node);
    for (Node& node : graph_) {
      if (const auto found = shortened_.find(&node); found != shortened_.end()) {
        found->second.twin = twin_of(node, found->second);
      } else if (node.is(Op::SizeOf)) {
        measure_elsewhere(node);
      } else if (node.is(Op::Slice) && shortened_.contains(&node.input())) {
        graph_.set_operand(node, 0, *shortened_.at(&node.input()).twin);
      }
    }
    graph_.erase_dead_nodes();
  }

 private:
  /// A node of which one part is computed, by its twin.
  struct Shortened {
    Part part;
    SymbolicShapes::Axes operands;
    Node* twin = nullptr;
  };

  /// What `user` reads through one operand, unless that is all of it.
  std::optional<Part> read_by(const Node& user, size_t operand) const {
    const auto found = shortened_.find(&user);
    if (found == shortened_.end())
      return user.is(Op::Slice) && operand == 0 ? part_read_by(user) : std::nullopt;
    for (const OperandAxis each : found->second.operands) {
      if (each.operand == operand) return found->second.part.along(each.axis);
    }
    return std::nullopt;
  }

  std::optional<Part> read_by_all(const Node& node) const {
    std::optional<Part> all;
    for (const Node* user : node.users()) {
      for (const auto [index, operand] : llvm::enumerate(user->operands())) {
        if (operand != &node || user->is(Op::SizeOf)) continue;
        const std::optional<Part> part = read_by(*user, index);
        if (!part || (all && (all->axis != part->axis || all->is_last != part->is_last)))
          return std::nullopt;
        if (!all || part->count > all->count) all = part;
      }
    }
    return all;
  }

  void decide(const Node& node) {
    const auto is_static = [](const Node* value) {
      return value && value->type().is_quantized_activation();
    };
    const std::optional<Part> part = read_by_all(node);
    if (!part || is_static(&node) || llvm::any_of(node.operands(), is_static)) return;
    const int64_t extent = node.type().shape[part->axis];
    if (extent != kDynamic && part->count > extent / 2) return;
    // The causal flag counts the queries from the first.
    if (node.is(Op::Attention) && node.get(&attrs::Attention::causal) && part->is_last) return;
    if (auto operands = shapes_.parallel_axes(node, part->axis))
      shortened_[&node] = {*part, std::move(*operands)};
  }

  Node* twin_of(Node& node, const Shortened& shortened) {
    NodeSpec spec = node.spec();
    for (const auto [operand, axis] : shortened.operands)
      spec.operands[operand] = part_of(*node.operand(operand), shortened.part.along(axis), node);
    if (node.is(Op::Reshape)) {
      spec.operands[shortened.part.axis + 1] =
          extent_of(*spec.operands[0], shortened.operands.front().axis, node);
    }
    return graph_.insert_before(node, std::move(spec));
  }

  Node* part_of(Node& value, Part part, Node& place) {
    const auto found = shortened_.find(&value);
    if (found != shortened_.end() && found->second.part == part) return found->second.twin;
    if (value.type().is_per_token()) {
      // No op slices tokens that have their scales, so these are rounded again.
      NodeSpec spec = value.spec();
      spec.operands[0] = part_of(value.input(), part, place);
      return graph_.insert_before(place, std::move(spec));
    }
    Node* whole = found == shortened_.end() ? &value : found->second.twin;
    Node* start = graph_.insert_before(place, NodeSpec::size(part.is_last ? -part.count : 0));
    Node* end = graph_.insert_before(place, NodeSpec::size(part.is_last ? INT64_MAX : part.count));
    return graph_.insert_before(place, {.op = Op::Slice,
                                        .operands = {whole, start, end},
                                        .attributes = attrs::Slice{part.axis},
                                        .source = place.source()});
  }

  Node* extent_of(Node& value, int64_t axis, Node& place) {
    const int64_t known = value.type().shape[axis];
    return graph_.insert_before(place, known == kDynamic
                                           ? NodeSpec{Op::SizeOf, {&value}, attrs::Axis{axis}}
                                           : NodeSpec::size(known));
  }

  /// Finds an extent of a shortened node in a value that still has it.
  void measure_elsewhere(Node& size) {
    Node* value = &size.input();
    int64_t axis = size.get(&attrs::Axis::axis);
    while (shortened_.contains(value)) {
      const auto& [part, operands, twin] = shortened_.at(value);
      const bool is_whole = axis != part.axis;
      value = is_whole ? twin : value->operand(operands.front().operand);
      axis = is_whole ? axis : operands.front().axis;
    }
    graph_.set_operand(size, 0, *value);
    graph_.set_attribute(size, &attrs::Axis::axis, axis);
  }

  ir::Graph& graph_;
  SymbolicShapes shapes_;
  llvm::DenseMap<const Node*, Shortened> shortened_;
};

}  // namespace

void skip_unread_tokens(ir::Graph& graph) { Skipper(graph).run(); }

}  // namespace qatc::passes
