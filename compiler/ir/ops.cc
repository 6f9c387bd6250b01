#include "compiler/ir/ops.h"

#include "compiler/ir/graph.h"
#include "runtime/base/geometry.h"

namespace qatc::ir {
namespace {

using Kind = AttributeKind;

const Shape& shape(const NodeSpec& node, size_t operand = 0) {
  return node.operands[operand]->type().shape;
}

int64_t integer(const NodeSpec& node, std::string_view name) {
  return node.attributes.get<int64_t>(name);
}

Shape declared(const NodeSpec& node) { return node.type.shape; }
Shape scalar(const NodeSpec& /*node*/) { return {}; }
Shape same(const NodeSpec& node) { return shape(node); }

/// Checks that the operands from `first` on have one value for each channel of `result`.
Shape with_channel_operands(const NodeSpec& node, size_t first, Shape result, size_t axis = 1) {
  if (result.size() <= axis) fail("{} has no channels", to_string(result));
  for (const Node* operand : llvm::drop_begin(node.operands, first)) {
    if (operand) result[axis] = common_shape({result[axis]}, operand->type().shape)[0];
  }
  return result;
}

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
  std::vector<Shape> parts;
  for (const Node* part : node.operands) parts.push_back(part->type().shape);
  return cat_shape(parts, integer(node, "axis"));
}

Shape flattened(const NodeSpec& node) {
  return flatten_shape(shape(node), integer(node, "first"), integer(node, "last"));
}

Shape sized(const NodeSpec& node) {
  Shape result;
  for (const Node* size : llvm::drop_begin(node.operands)) {
    result.push_back(size->is(Op::SizeConstant) ? size->get<int64_t>("value") : kDynamic);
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
  const int64_t axis = integer(node, "axis");
  if (axis < 0 || axis >= std::ssize(shape(node)))
    fail("{} has no axis {}", to_string(shape(node)), axis);
  return {};
}

template <class T>
std::vector<T> operator+(std::vector<T> a, const std::vector<T>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

std::vector<OpDef> build_table() {
  using Operands = std::vector<OperandDef>;
  using Attrs = std::vector<AttributeDef>;
  constexpr bool kRequired = true;

  const Operands input = {{"input", Role::Data}};
  const Operands weighted =
      input + Operands{{"weight", Role::Weight}, {"bias", Role::Bias, Count::Optional}};
  const Operands statistics = {{"gamma", Role::Parameter, Count::Optional},
                               {"beta", Role::Parameter, Count::Optional},
                               {"mean", Role::Parameter},
                               {"variance", Role::Parameter}};
  const Operands with_sizes = input + Operands{{"sizes", Role::Size, Count::Many}};
  const Operands with_range =
      input + Operands{{"range", Role::Parameter}, {"state", Role::Parameter, Count::Many}};

  // A weighted op has `weight_bits` from when it is chosen for int8 until its weights are
  // quantized.
  const Attrs weights = {
      {"weight_bits", Kind::Int}, {"per_channel", Kind::Int}, {"pair_safe", Kind::Int}};
  const Attrs window = {{"stride", Kind::Ints}, {"padding", Kind::Ints}};
  const Attrs conv = window + weights + Attrs{{"dilation", Kind::Ints}, {"groups", Kind::Int}};
  const Attrs pool = window + Attrs{{"kernel", Kind::Ints, kRequired}, {"ceil_mode", Kind::Int}};
  // Without a momentum, the statistics are frozen.
  const Attrs norm = {{"eps", Kind::Float, kRequired}, {"momentum", Kind::Float}};
  const Attrs scales = {{"scale_h", Kind::Float}, {"scale_w", Kind::Float}};
  const Attrs observer = {{"bits", Kind::Int, kRequired}, {"observer", Kind::Text}};

  return {
      {.op = Op::Input,
       .name = "input",
       .attributes = {{"name", Kind::Text, kRequired}, {"example", Kind::Ints}},
       .infer_shape = declared,
       .result = ResultType::Declared,
       .has_effect = true},
      // `name` is a parameter's or buffer's. `value` is missing where the text form left it out.
      {.op = Op::Constant,
       .name = "constant",
       .attributes = {{"name", Kind::Text}, {"trainable", Kind::Int}, {"value", Kind::Tensor}},
       .infer_shape = declared,
       .result = ResultType::Declared},
      // `structure` nests the operands as the model returns them: `tuple($0, [$1, $2])`.
      {.op = Op::Output,
       .name = "output",
       .operands = {{"values", Role::Any, Count::Many}},
       .attributes = {{"structure", Kind::Text}},
       .infer_shape = scalar,
       .has_effect = true},

      {.op = Op::SizeOf,
       .name = "size::of",
       .operands = {{"input", Role::Any}},
       .attributes = {{"axis", Kind::Int, kRequired}},
       .infer_shape = measured,
       .result = ResultType::Size},
      {.op = Op::SizeConstant,
       .name = "size::constant",
       .attributes = {{"value", Kind::Int, kRequired}},
       .infer_shape = scalar,
       .result = ResultType::Size},
      {.op = Op::SizeArithmetic,
       .name = "size::arithmetic",
       .operands = {{"a", Role::Size}, {"b", Role::Size}},
       .attributes = {{"function", Kind::Text, kRequired}},
       .infer_shape = scalar,
       .result = ResultType::Size},
      // The graph is valid only for shapes at which `size` has this value.
      {.op = Op::SizeCheck,
       .name = "size::check",
       .operands = {{"size", Role::Size}},
       .attributes = {{"value", Kind::Int, kRequired}},
       .infer_shape = scalar,
       .result = ResultType::Size,
       .has_effect = true},

      {.op = Op::Conv2d,
       .name = "conv2d",
       .operands = weighted,
       .attributes = conv,
       .infer_shape = convolved,
       .rule = QuantRule::Weighted,
       .takes_activation = true,
       .with_batch_norm = Op::Conv2dBn},
      {.op = Op::Linear,
       .name = "linear",
       .operands = weighted,
       .attributes = weights,
       .infer_shape = projected,
       .rule = QuantRule::Weighted,
       .takes_activation = true,
       .with_batch_norm = Op::LinearBn},
      {.op = Op::Conv2dBn,
       .name = "conv2d_bn",
       .operands = weighted + statistics,
       .attributes = conv + norm,
       .infer_shape = convolved,
       .rule = QuantRule::Weighted,
       .takes_activation = true},
      {.op = Op::LinearBn,
       .name = "linear_bn",
       .operands = weighted + statistics,
       .attributes = weights + norm,
       .infer_shape = projected,
       .rule = QuantRule::Weighted,
       .takes_activation = true},
      {.op = Op::BatchNorm,
       .name = "batch_norm",
       .operands = input + statistics,
       .attributes = norm,
       .infer_shape = per_channel,
       .rule = QuantRule::Observed,
       .takes_activation = true},
      // input * gain[c] + shift[c]: a batch norm that is frozen and has no layer to fold into.
      {.op = Op::Affine,
       .name = "affine",
       .operands = input + Operands{{"gain", Role::Parameter}, {"shift", Role::Parameter}},
       .infer_shape = per_channel,
       .rule = QuantRule::Observed,
       .takes_activation = true},
      {.op = Op::Relu,
       .name = "relu",
       .operands = input,
       .infer_shape = same,
       .rule = QuantRule::Observed,
       .is_activation = Activation::Relu},
      {.op = Op::Relu6,
       .name = "relu6",
       .operands = input,
       .infer_shape = same,
       .rule = QuantRule::Observed,
       .is_activation = Activation::Relu6},
      // Any other function of one value: `call` is an Expr over it. In int8 it is a `table`.
      {.op = Op::Pointwise,
       .name = "pointwise",
       .operands = input,
       .attributes = {{"call", Kind::Text, kRequired}, {"table", Kind::Tensor}},
       .infer_shape = same,
       .rule = QuantRule::Observed},
      {.op = Op::Add,
       .name = "add",
       .operands = input + Operands{{"other", Role::Data}},
       .attributes = {{"alpha", Kind::Float}},
       .infer_shape = summed,
       .rule = QuantRule::Observed,
       .takes_activation = true},
      // `other` has the shape of `input`, or one value for each channel of each image.
      {.op = Op::Mul,
       .name = "mul",
       .operands = input + Operands{{"other", Role::Data}},
       .infer_shape = same,
       .rule = QuantRule::Observed,
       .takes_activation = true},
      {.op = Op::Cat,
       .name = "cat",
       .operands = input + Operands{{"others", Role::Data, Count::Many}},
       .attributes = {{"axis", Kind::Int, kRequired}},
       .infer_shape = joined,
       .rule = QuantRule::Observed},

      {.op = Op::MaxPool2d,
       .name = "max_pool2d",
       .operands = input,
       .attributes = pool + Attrs{{"dilation", Kind::Ints}},
       .infer_shape = pooled,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::AvgPool2d,
       .name = "avg_pool2d",
       .operands = input,
       .attributes = pool + Attrs{{"count_padding", Kind::Int}},
       .infer_shape = pooled,
       .rule = QuantRule::Observed},
      {.op = Op::AdaptiveAvgPool2d,
       .name = "adaptive_avg_pool2d",
       .operands = input,
       .attributes = {{"size", Kind::Ints, kRequired}},
       .infer_shape = adapted,
       .rule = QuantRule::Observed},
      {.op = Op::UpsampleNearest2d,
       .name = "upsample_nearest2d",
       .operands = with_sizes,
       .attributes = scales,
       .infer_shape = resized,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::UpsampleBilinear2d,
       .name = "upsample_bilinear2d",
       .operands = with_sizes,
       .attributes = scales + Attrs{{"align_corners", Kind::Int}},
       .infer_shape = resized,
       .rule = QuantRule::Observed},

      {.op = Op::Dropout,
       .name = "dropout",
       .operands = input,
       .attributes = {{"p", Kind::Float, kRequired}, {"whole_channels", Kind::Int}},
       .infer_shape = same,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Flatten,
       .name = "flatten",
       .operands = input,
       .attributes = {{"first", Kind::Int, kRequired}, {"last", Kind::Int, kRequired}},
       .infer_shape = flattened,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Reshape,
       .name = "reshape",
       .operands = with_sizes,
       .infer_shape = sized,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},

      // Any other op of LibTorch. `call` is an Expr over the operands.
      {.op = Op::Aten,
       .name = "aten",
       .operands = {{"operands", Role::Any, Count::Many}},
       .attributes = {{"call", Kind::Text, kRequired}},
       .infer_shape = declared,
       .result = ResultType::Declared},

      // Both mark a place where the int8 model rounds. `range` is [low, high] of what has passed,
      // and the rest is the observer's own. `observe` changes nothing; `fake_quant` rounds.
      {.op = Op::Observe,
       .name = "observe",
       .operands = with_range,
       .attributes = observer + Attrs{{"percentile", Kind::Float}},
       .infer_shape = same},
      {.op = Op::FakeQuant,
       .name = "fake_quant",
       .operands = with_range,
       .attributes = observer,
       .infer_shape = same},
      {.op = Op::Quantize,
       .name = "quantize",
       .operands = input,
       .infer_shape = same,
       .result = ResultType::Declared},
      {.op = Op::Dequantize,
       .name = "dequantize",
       .operands = {{"input", Role::Any}},
       .infer_shape = same},
  };
}

}  // namespace

std::optional<Op> OpDef::without_batch_norm() const {
  for (const OpDef& other : op_table()) {
    if (other.with_batch_norm == op) return other.op;
  }
  return std::nullopt;
}

std::span<const OpDef> op_table() {
  static const std::vector<OpDef> table = build_table();
  return table;
}

const OpDef& definition(Op op) {
  const OpDef& found = op_table()[static_cast<size_t>(op)];
  QATC_ASSERT(found.op == op);
  return found;
}

}  // namespace qatc::ir
