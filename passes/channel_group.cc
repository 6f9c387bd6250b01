#include "passes/channel_group.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include "compiler/ir/rounding.h"
#include "passes/parameters.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

using Axis = std::optional<int64_t>;

Axis only_if(bool condition, int64_t axis) { return condition ? Axis(axis) : std::nullopt; }

/// Finds an axis again after a reshape: it has the same extent, and as many elements behind it.
Axis axis_after_reshape(const Shape& from, int64_t axis, const Shape& to) {
  const auto tail = [](const Shape& shape, int64_t first) {
    const auto extents = std::span(shape).subspan(first);
    return llvm::is_contained(extents, kDynamic) ? kDynamic : element_count(extents);
  };
  for (const int64_t other : llvm::seq(std::ssize(to))) {
    if (to[other] == from[axis] && tail(from, axis) != kDynamic &&
        tail(to, other) == tail(from, axis))
      return other;
  }
  return std::nullopt;
}

/// If scaling the operands of `node` along `axis` scales its result likewise, along which axis.
Axis axis_after(const Node& node, int64_t axis) {
  switch (node.op()) {
    case Op::FakeQuant:
    case Op::Relu:
    case Op::Relu6:
    case Op::Add:
    case Op::Mul:
      return axis;
    case Op::Pointwise:
      return only_if(node.as<attrs::Pointwise>().function == ops::Unary::LeakyRelu, axis);
    case Op::MaxPool2d:
    case Op::AvgPool2d:
    case Op::AdaptiveAvgPool2d:
    case Op::AdaptiveMaxPool2d:
    case Op::UpsampleNearest2d:
    case Op::UpsampleBilinear2d:
      return only_if(axis == 1, axis);
    case Op::Cat:
    case Op::Slice:
    case Op::Roll:
    case Op::Flip:
      return only_if(axis != node.get(&attrs::Axis::axis), axis);
    case Op::Pad:
      return only_if(axis != node.get(&attrs::Pad::axis) && node.get(&attrs::Pad::value) == 0,
                     axis);
    case Op::Reduce:
      return only_if(node.type().is_float() && (axis < node.get(&attrs::Reduce::first) ||
                                                axis > node.get(&attrs::Reduce::last)),
                     axis);
    case Op::Permute: {
      const Ints order = node.get(&attrs::Permute::order);
      return llvm::find(order, axis) - order.begin();
    }
    case Op::Flatten:
    case Op::Reshape:
      return axis_after_reshape(node.input().type().shape, axis, node.type().shape);
    default:
      return std::nullopt;
  }
}

/// The operands whose scale such a node passes on. A product has that of its first factor.
llvm::SmallVector<Node*, 2> passed_operands(const Node& node) {
  return node.is(Op::Mul) ? llvm::SmallVector<Node*, 2>{&node.input()} : node.data_operands();
}

/// The axis along which a node has a row of weights, or a gain, that are its own to change.
Axis own_axis(const Node& node) {
  const int64_t last = node.type().rank() - 1;
  const bool is_gain =
      (node.is(Op::LayerNorm) && node.get(&attrs::Axis::axis) == last) ||
      (node.is(Op::Binary) && node.get(&attrs::Binary::function) == ops::Binary::Mul);
  if (!is_gain && !node.is(Op::Conv2d) && !node.is(Op::Linear) && !node.is(Op::Affine))
    return std::nullopt;
  if (!has_own_parameters(node)) return std::nullopt;
  if (is_gain) return only_if(last >= 0 && node.operand(1)->type().rank() == 1, last);
  return node.is(Op::Linear) ? last : 1;
}

int64_t input_channels(const Node& layer) {
  const Shape& weight = layer.operand(1)->type().shape;
  return weight.size() == 1 ? weight[0] : weight[1] * layer.get(&attrs::Conv::groups);
}

/// Spreads from one marker to all that must be scaled with it.
class Flood {
 public:
  /// With `multiply`, what comes before the marker is left as it is.
  Flood(Node& marker, int64_t axis, bool multiply) {
    group_.needs_multiply = multiply;
    join(marker, axis);
    for (size_t next = 0; free_ && next < values_.size(); ++next) {
      const auto [value, along] = *(values_.begin() + static_cast<ptrdiff_t>(next));
      if (value->is(Op::FakeQuant)) group_.markers.push_back({value, along});
      if (value->is(Op::Relu6) || value->activation() == Activation::Relu6) note_ceiling(*value);
      if (next > 0 || !multiply) go_back(*value, along);
      for (Node* user : value->users()) go_on(*value, along, *user);
    }
  }

  std::optional<ChannelGroup> group() const {
    return free_ && group_.channels > 1 && !group_.consumers.empty() ? std::optional(group_)
                                                                     : std::nullopt;
  }

 private:
  void join(Node& value, Axis axis) {
    free_ &= axis && values_.insert({&value, *axis}).first->second == *axis;
  }

  /// The weights say how many channels there are, where the types of the values may not.
  void add(std::vector<Node*>& members, Node& member, int64_t channels) {
    members.push_back(&member);
    free_ &= group_.channels == 0 || group_.channels == channels;
    group_.channels = channels;
  }

  /// Only a marker records the peak of each channel, which tells whether it reaches a ReLU6's
  /// bound.
  void note_ceiling(const Node& value) {
    group_.has_ceiling = true;
    free_ &= llvm::any_of(value.users(), [](const Node* user) { return user->is(Op::FakeQuant); });
  }

  void go_back(Node& value, int64_t axis) {
    if (own_axis(value) == axis)
      return add(group_.producers, value, value.operand(1)->type().shape[0]);
    Axis before;
    for (const int64_t each : llvm::seq(value.operand(0) ? value.input().type().rank() : 0)) {
      if (axis_after(value, each) == axis) before = each;
    }
    free_ &= before.has_value();
    for (Node* operand : passed_operands(value)) join(*operand, before);
  }

  void go_on(const Node& value, int64_t axis, Node& user) {
    if (user.is(Op::SizeOf)) return;
    if (own_axis(user) == axis && !user.is(Op::LayerNorm) &&
        user.type().rank() == value.type().rank())
      return add(group_.consumers, user, input_channels(user));
    free_ &= llvm::count(passed_operands(user), &value) == llvm::count(user.operands(), &value);
    join(user, axis_after(user, axis));
  }

  llvm::MapVector<Node*, int64_t> values_;
  ChannelGroup group_;
  bool free_ = true;
};

/// Whether the op will run in float, and is no input of the model.
bool stays_float(const Node& node) {
  return !node.is(Op::Input) && (node.def().rule == ir::QuantRule::None ||
                                 node.has(&attrs::KeptFloat::reason) || ir::rounds_tokens(node));
}

std::optional<ChannelGroup> group_of(Node& marker) {
  const int64_t rank = marker.type().rank();
  if (rank < 2) return std::nullopt;
  if (auto group = Flood(marker, 1, false).group()) return group;
  if (auto group = Flood(marker, rank - 1, false).group()) return group;
  // Before a rounding that is an op of its own anyway, a multiply does not split an int8 kernel.
  if (marker.input().is(Op::LayerNorm)) return Flood(marker, rank - 1, true).group();
  const auto group = stays_float(marker.input()) ? Flood(marker, 1, true).group() : std::nullopt;
  return group && group->is_depthwise() ? group : std::nullopt;
}

/// Multiplies a constant operand by `factor(row, column)`.
template <class Factor>
void scale(ir::Graph& graph, Node& node, size_t operand, const Factor& factor) {
  if (!node.operand(operand)) return;
  const Tensor values = node.operand(operand)->value().clone();
  const Shape& shape = values.shape();
  const int64_t columns = shape.size() > 1 ? shape[1] : 1;
  const int64_t taps = values.size() / (shape[0] * columns);
  for (int64_t i = 0; i < shape[0] * columns; ++i) {
    const float by = factor(i / columns, i % columns);
    for (float& value : values.values<float>().subspan(i * taps, taps)) value *= by;
  }
  set_parameter(graph, node, operand, values);
}

Node* insert_multiply(ir::Graph& graph, ChannelGroup::Marker place, int64_t channels) {
  Node& marker = *place.node;
  Shape shape(marker.type().rank() - place.axis, 1);
  shape.front() = channels;
  const Tensor ones = Tensor::of(shape, std::vector(channels, 1.0F));
  Node* product = graph.insert_before(
      marker,
      {.op = Op::Binary,
       .operands = {&marker.input(), graph.insert_before(marker, ir::NodeSpec::constant(ones))},
       .attributes = attrs::Binary{ops::Binary::Mul},
       .source = marker.source()});
  graph.set_attribute(*product, attrs::KeptFloat{"it moves outliers into the next weights"});
  graph.set_operand(marker, 0, *product);
  return product;
}

}  // namespace

bool ChannelGroup::is_depthwise() const {
  return llvm::all_of(consumers, [](const Node* layer) {
    return layer->is(Op::Conv2d) && layer->operand(1)->type().shape[1] == 1;
  });
}

void ChannelGroup::rescale(ir::Graph& graph, std::span<const float> factors) const {
  const auto divide = [&](Node& producer) {
    for (const size_t operand : {1, 2})
      scale(graph, producer, operand, [&](int64_t row, int64_t) { return 1 / factors[row]; });
  };
  if (needs_multiply) divide(*insert_multiply(graph, markers.front(), channels));
  for (Node* producer : producers) divide(*producer);
  for (Node* consumer : consumers) {
    scale(graph, *consumer, 1, [&](int64_t row, int64_t column) {
      return factors[input_channel(*consumer, row, column)];
    });
  }
}

std::vector<ChannelGroup> channel_groups(ir::Graph& graph) {
  std::vector<ChannelGroup> groups;
  llvm::DenseSet<const Node*> taken;
  for (Node& node : graph) {
    if (!node.is(Op::FakeQuant) || taken.contains(&node)) continue;
    const std::optional<ChannelGroup> group = group_of(node);
    const auto is_taken = [&](const auto& marker) { return taken.contains(marker.node); };
    if (!group || llvm::any_of(group->markers, is_taken)) continue;
    for (const auto& marker : group->markers) taken.insert(marker.node);
    groups.push_back(*group);
  }
  return groups;
}

int64_t input_channel(const Node& layer, int64_t row, int64_t column) {
  const Shape& weight = layer.operand(1)->type().shape;
  if (weight.size() == 1) return row;
  return row / (weight[0] / layer.get(&attrs::Conv::groups)) * weight[1] + column;
}

}  // namespace qatc::passes
