#include "compiler/ir/shape_rules.h"

#include "runtime/base/geometry.h"
#include "runtime/base/indexing.h"

namespace qatc::ir::shape_rules {
namespace {

const Shape& shape(const NodeSpec& node, size_t operand = 0) {
  return node.operands[operand]->type().shape;
}

int64_t integer(const NodeSpec& node, std::string_view name) {
  return node.attributes.get<int64_t>(name);
}

/// The number in a size operand, if that is known.
std::optional<int64_t> known(const NodeSpec& node, size_t operand) {
  return node.operands[operand]->constant_size();
}

std::vector<Shape> shapes_from(const NodeSpec& node, size_t first) {
  std::vector<Shape> shapes;
  for (const Node* operand : llvm::drop_begin(node.operands, first))
    shapes.push_back(operand->type().shape);
  return shapes;
}

int64_t axis_of(const NodeSpec& node) {
  return axis_attribute(node.attributes, std::ssize(shape(node)));
}

/// Checks that the operands from `first` on have one value for each channel of `result`.
Shape with_channel_operands(const NodeSpec& node, size_t first, Shape result, size_t axis = 1) {
  if (result.size() <= axis) fail("{} has no channels", to_string(result));
  for (const Node* operand : llvm::drop_begin(node.operands, first)) {
    if (operand) result[axis] = common_shape({result[axis]}, operand->type().shape)[0];
  }
  return result;
}

}  // namespace

Shape declared(const NodeSpec& node) { return node.type.shape; }
Shape scalar(const NodeSpec& /*node*/) { return {}; }
Shape same(const NodeSpec& node) { return shape(node); }

Shape per_channel(const NodeSpec& node) { return with_channel_operands(node, 1, shape(node)); }

Shape convolved(const NodeSpec& node) {
  return with_channel_operands(node, 2, conv_shape(shape(node), shape(node, 1), node.attributes));
}

Shape projected(const NodeSpec& node) {
  const Shape result = linear_shape(shape(node), shape(node, 1));
  return with_channel_operands(node, 2, result, result.size() - 1);
}

Shape summed(const NodeSpec& node) { return common_shape(shape(node), shape(node, 1)); }
Shape pooled(const NodeSpec& node) { return Window::of_pool(node.attributes).slide(shape(node)); }
Shape adapted(const NodeSpec& node) { return adaptive_pool_shape(shape(node), node.attributes); }

Shape joined(const NodeSpec& node) {
  return cat_shape(shapes_from(node, 0), integer(node, "axis"));
}

Shape flattened(const NodeSpec& node) {
  return flatten_shape(shape(node), integer(node, "first"), integer(node, "last"));
}

Shape sized(const NodeSpec& node) {
  Shape result;
  for (const Node* size : llvm::drop_begin(node.operands)) {
    result.push_back(size->constant_size().value_or(kDynamic));
  }
  return result;
}

Shape resized(const NodeSpec& node) {
  if (node.operands.size() == 1) return scaled_shape(shape(node), node.attributes);
  require_image(shape(node));
  const Shape size = sized(node);
  if (size.size() != 2) fail("it takes a height and a width, or neither");
  return {shape(node)[0], shape(node)[1], size[0], size[1]};
}

Shape measured(const NodeSpec& node) {
  axis_of(node);
  return {};
}

Shape along_axis(const NodeSpec& node) {
  axis_of(node);
  return shape(node);
}

Shape multiplied(const NodeSpec& node) { return matmul_shape(shape(node), shape(node, 1)); }

Shape embedded(const NodeSpec& node) {
  if (shape(node, 1).size() != 2) fail("its table {} is no matrix", to_string(shape(node, 1)));
  return indexed_shape(shape(node, 1), 0, {{shape(node)}});
}

Shape broadcast(const NodeSpec& node) {
  Shape result;
  for (const Shape& operand : shapes_from(node, 0)) result = broadcast_shape(result, operand);
  return result;
}

Shape reduced(const NodeSpec& node) { return reduced_shape(shape(node), node.attributes); }
Shape permuted(const NodeSpec& node) {
  return permuted_shape(shape(node), node.attributes.get<Ints>("order"));
}

Shape sliced(const NodeSpec& node) {
  Shape result = shape(node);
  int64_t& extent = result[axis_of(node)];
  const auto start = known(node, 1);
  const auto end = known(node, 2);
  const auto step = node.attributes.get_or<int64_t>("step", 1);
  extent =
      start && end && extent != kDynamic ? Slice::of(extent, *start, *end, step).count : kDynamic;
  return result;
}

Shape padded(const NodeSpec& node) {
  Shape result = shape(node);
  int64_t& extent = result[axis_of(node)];
  const auto before = known(node, 1);
  const auto after = known(node, 2);
  extent = before && after && extent != kDynamic
               ? size_arithmetic("add", extent, size_arithmetic("add", *before, *after))
               : kDynamic;
  return result;
}

Shape unfolded(const NodeSpec& node) {
  return unfolded_shape(shape(node), axis_of(node), integer(node, "size"), integer(node, "step"));
}

Shape indexed(const NodeSpec& node) {
  return indexed_shape(shape(node), axis_of(node), shapes_from(node, 1));
}
Shape counted(const NodeSpec& /*node*/) { return {kDynamic}; }

}  // namespace qatc::ir::shape_rules
