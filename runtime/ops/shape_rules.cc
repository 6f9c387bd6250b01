#include "runtime/ops/shape_rules.h"

#include "runtime/base/hadamard.h"
#include "runtime/base/indexing.h"

namespace qatc::ops::shape_rules {
namespace {

const Shape& shape(const ShapeQuery& use, size_t operand = 0) {
  return *use.operands[operand].shape;
}

std::vector<Shape> shapes_from(const ShapeQuery& use, size_t first) {
  std::vector<Shape> shapes;
  for (const auto& operand : use.operands.subspan(first)) {
    if (!operand.shape) fail("an operand is missing");
    shapes.push_back(*operand.shape);
  }
  return shapes;
}

int64_t axis_of(const ShapeQuery& use) {
  return use.attributes.as<attrs::Axis>().within(std::ssize(shape(use)));
}

/// For the ops whose struct has the whole rule.
template <class Struct>
Shape by_struct(const ShapeQuery& use) {
  return use.attributes.as<Struct>().shape(shape(use));
}

/// Checks that the operands from `first` on have one value for each channel of `result`.
Shape with_channel_operands(const ShapeQuery& use, size_t first, Shape result, size_t axis = 1) {
  if (result.size() <= axis) fail("{} has no channels", to_string(result));
  for (const auto& operand : use.operands.subspan(first)) {
    if (operand.shape) result[axis] = common_shape({result[axis]}, *operand.shape)[0];
  }
  return result;
}

}  // namespace

Shape declared(const ShapeQuery& use) { return use.declared; }
Shape scalar(const ShapeQuery& /*use*/) { return {}; }
Shape same(const ShapeQuery& use) { return shape(use); }

Shape per_channel(const ShapeQuery& use) { return with_channel_operands(use, 1, shape(use)); }

Shape per_last_axis(const ShapeQuery& use) {
  if (use.operands.size() == 1) return shape(use);
  return with_channel_operands(use, 1, shape(use), shape(use).size() - 1);
}

Shape rotated(const ShapeQuery& use) {
  Shape result = per_last_axis(use);
  if (result.back() % kHadamardOrder != 0)
    fail("the rows of {} are no multiple of {}", to_string(result), kHadamardOrder);
  return result;
}

Shape convolved(const ShapeQuery& use) {
  return with_channel_operands(use, 2,
                               use.attributes.as<attrs::Conv>().shape(shape(use), shape(use, 1)));
}

Shape projected(const ShapeQuery& use) {
  const Shape result = linear_shape(shape(use), shape(use, 1));
  return with_channel_operands(use, 2, result, result.size() - 1);
}

Shape summed(const ShapeQuery& use) { return common_shape(shape(use), shape(use, 1)); }
Shape pooled(const ShapeQuery& use) {
  const Pair dilation = use.attributes.get(&attrs::MaxPool::dilation);
  return use.attributes.as<attrs::Pool>().window(dilation).slide(shape(use));
}
Shape adapted(const ShapeQuery& use) { return by_struct<attrs::AdaptivePool>(use); }

Shape joined(const ShapeQuery& use) {
  return cat_shape(shapes_from(use, 0), use.attributes.get(&attrs::Axis::axis));
}

Shape flattened(const ShapeQuery& use) { return by_struct<attrs::Flatten>(use); }

Shape sized(const ShapeQuery& use) {
  Shape result;
  for (const auto& operand : use.operands.subspan(1))
    result.push_back(operand.size.value_or(kDynamic));
  return result;
}

Shape resized(const ShapeQuery& use) {
  if (use.operands.size() == 1) return by_struct<attrs::Resize>(use);
  require_image(shape(use));
  const Shape size = sized(use);
  if (size.size() != 2) fail("it takes a height and a width, or neither");
  return {shape(use)[0], shape(use)[1], size[0], size[1]};
}

Shape measured(const ShapeQuery& use) {
  axis_of(use);
  return {};
}

Shape along_axis(const ShapeQuery& use) {
  axis_of(use);
  return shape(use);
}

Shape multiplied(const ShapeQuery& use) { return matmul_shape(shape(use), shape(use, 1)); }

Shape attended(const ShapeQuery& use) {
  if (!shape(use, 3).empty()) fail("its scale {} is no scalar", to_string(shape(use, 3)));
  return attrs::Attention::shape(shape(use), shape(use, 1), shape(use, 2),
                                 use.operands.size() > 4 ? use.operands[4].shape : nullptr);
}

Shape embedded(const ShapeQuery& use) {
  if (shape(use, 1).size() != 2) fail("its table {} is no matrix", to_string(shape(use, 1)));
  return indexed_shape(shape(use, 1), 0, {{shape(use)}});
}

Shape broadcast(const ShapeQuery& use) {
  Shape result;
  for (const Shape& operand : shapes_from(use, 0)) result = broadcast_shape(result, operand);
  return result;
}

Shape reduced(const ShapeQuery& use) { return by_struct<attrs::Reduce>(use); }
Shape permuted(const ShapeQuery& use) { return by_struct<attrs::Permute>(use); }

Shape sliced(const ShapeQuery& use) {
  Shape result = shape(use);
  int64_t& extent = result[axis_of(use)];
  const auto start = use.operands[1].size;
  const auto end = use.operands[2].size;
  const auto step = use.attributes.get(&attrs::Slice::step);
  extent =
      start && end && extent != kDynamic ? Slice::of(extent, *start, *end, step).count : kDynamic;
  return result;
}

Shape padded(const ShapeQuery& use) {
  Shape result = shape(use);
  int64_t& extent = result[axis_of(use)];
  const auto before = use.operands[1].size;
  const auto after = use.operands[2].size;
  extent = before && after && extent != kDynamic
               ? size_arithmetic(SizeFunction::Add, extent,
                                 size_arithmetic(SizeFunction::Add, *before, *after))
               : kDynamic;
  return result;
}

Shape unfolded(const ShapeQuery& use) { return by_struct<attrs::Unfold>(use); }

Shape indexed(const ShapeQuery& use) {
  return indexed_shape(shape(use), axis_of(use), shapes_from(use, 1));
}
Shape recurred(const ShapeQuery& use) {
  std::vector<const Shape*> shapes;
  for (const auto& operand : use.operands) shapes.push_back(operand.shape);
  const auto recurrent = use.attributes.as<attrs::Recurrent>();
  return recurrent.shape(recurrent.extents(shapes));
}

Shape ranked(const ShapeQuery& use) {
  return ranked_shape(shape(use), axis_of(use), use.operands[1].size);
}

Shape counted(const ShapeQuery& /*use*/) { return {kDynamic}; }

}  // namespace qatc::ops::shape_rules
