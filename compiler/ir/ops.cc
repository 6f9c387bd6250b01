#include "compiler/ir/ops.h"

#include "compiler/ir/shape_rules.h"

namespace qatc::ir {
namespace {

using Kind = AttributeKind;
using namespace shape_rules;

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
  // quantized. `scales` are those that its weights were fitted to.
  const Attrs weights = {{"weight_bits", Kind::Int},
                         {"per_channel", Kind::Int},
                         {"pair_safe", Kind::Int},
                         {"power_of_two", Kind::Int},
                         {"scales", Kind::Tensor}};
  const Attrs window = {{"stride", Kind::Ints}, {"padding", Kind::Ints}};
  // The weight of a transposed conv is [out, in / groups, height, width] too.
  const Attrs conv = window + weights +
                     Attrs{{"dilation", Kind::Ints},
                           {"groups", Kind::Int},
                           {"transposed", Kind::Int},
                           {"output_padding", Kind::Ints}};
  const Attrs axis = {{"axis", Kind::Int, kRequired}};
  const Attrs function = {{"function", Kind::Text, kRequired}};
  const Operands numbers = {{"input", Role::Parameter}, {"other", Role::Parameter}};
  const Attrs pool = window + Attrs{{"kernel", Kind::Ints, kRequired}, {"ceil_mode", Kind::Int}};
  // Without a momentum, the statistics are frozen.
  const Attrs norm = {{"eps", Kind::Float, kRequired}, {"momentum", Kind::Float}};
  const Attrs scales = {{"scale_h", Kind::Float}, {"scale_w", Kind::Float}};
  const Attrs observer = {
      {"bits", Kind::Int, kRequired}, {"observer", Kind::Text}, {"power_of_two", Kind::Int}};

  return {
      // `example` is the shape that it was imported with, but for the batch, which is 1 there.
      {.op = Op::Input,
       .name = "input",
       .attributes = {{"name", Kind::Text, kRequired},
                      {"example", Kind::Ints},
                      {"example_batch", Kind::Int}},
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
      // `names` has a line for each, if the model names any.
      {.op = Op::Output,
       .name = "output",
       .operands = {{"values", Role::Any, Count::Many}},
       .attributes = {{"structure", Kind::Text}, {"names", Kind::Text}},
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
      {.op = Op::MatMul,
       .name = "matmul",
       .operands = input + Operands{{"other", Role::Data}},
       .infer_shape = multiplied,
       .rule = QuantRule::Product,
       .takes_activation = true},
      {.op = Op::Embedding,
       .name = "embedding",
       .operands = {{"indices", Role::Index}, {"weight", Role::Weight}},
       .attributes = weights + Attrs{{"padding_index", Kind::Int}},
       .infer_shape = embedded,
       .rule = QuantRule::Stored},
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
      // Any other function of one value: `call` is an Expr over it. In int8 it is a `table`, and
      // in float the runtime's `function` of that name, with the parameters `a` and `b`.
      {.op = Op::Pointwise,
       .name = "pointwise",
       .operands = input,
       .attributes = {{"call", Kind::Text, kRequired},
                      {"table", Kind::Tensor},
                      {"function", Kind::Text},
                      {"a", Kind::Float},
                      {"b", Kind::Float}},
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
      // add, mul, max or min of float32 or int64; div, pow or prelu of float32.
      {.op = Op::Binary,
       .name = "binary",
       .operands = numbers,
       .attributes = function,
       .infer_shape = broadcast,
       .result = ResultType::LikeInput,
       .takes_activation = true},
      // eq, ne, lt, le, gt or ge.
      {.op = Op::Compare,
       .name = "compare",
       .operands = numbers,
       .attributes = function,
       .infer_shape = broadcast,
       .result = ResultType::Bool},
      {.op = Op::Where,
       .name = "where",
       .operands = Operands{{"condition", Role::Parameter}} + numbers,
       .infer_shape = broadcast,
       .result = ResultType::LikeLast},
      {.op = Op::Cast,
       .name = "cast",
       .operands = {{"input", Role::Parameter}},
       .infer_shape = same,
       .result = ResultType::Declared},
      // sum, mean, max, min, argmax or argmin. The axes from `first` to `last` become 1.
      {.op = Op::Reduce,
       .name = "reduce",
       .operands = input,
       .attributes =
           function + Attrs{{"first", Kind::Int, kRequired}, {"last", Kind::Int, kRequired}},
       .infer_shape = reduced,
       .result = ResultType::Declared},
      {.op = Op::Cumsum,
       .name = "cumsum",
       .operands = {{"input", Role::Parameter}},
       .attributes = axis,
       .infer_shape = along_axis,
       .result = ResultType::LikeInput},
      // With `safe`, a row that is masked out whole gives zeros.
      {.op = Op::Softmax,
       .name = "softmax",
       .operands = input,
       .attributes = axis + Attrs{{"log", Kind::Int}, {"safe", Kind::Int}},
       .infer_shape = along_axis},
      // Over the axes from `axis` on.
      {.op = Op::LayerNorm,
       .name = "layer_norm",
       .operands = input + Operands{{"gamma", Role::Parameter, Count::Optional},
                                    {"beta", Role::Parameter, Count::Optional}},
       .attributes = axis + Attrs{{"eps", Kind::Float, kRequired}},
       .infer_shape = along_axis},
      {.op = Op::Cat,
       .name = "cat",
       .operands = input + Operands{{"others", Role::Data, Count::Many}},
       .attributes = {{"axis", Kind::Int, kRequired}},
       .infer_shape = joined,
       .result = ResultType::LikeInput,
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
      {.op = Op::AdaptiveMaxPool2d,
       .name = "adaptive_max_pool2d",
       .operands = input,
       .attributes = {{"size", Kind::Ints, kRequired}},
       .infer_shape = adapted,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::UpsampleNearest2d,
       .name = "upsample_nearest2d",
       .operands = with_sizes,
       .attributes = scales + Attrs{{"exact", Kind::Int}},
       .infer_shape = resized,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::UpsampleBilinear2d,
       .name = "upsample_bilinear2d",
       .operands = with_sizes,
       .attributes = scales + Attrs{{"align_corners", Kind::Int}},
       .infer_shape = resized,
       .rule = QuantRule::Observed},

      // Bicubic, antialiased, or both.
      {.op = Op::UpsampleFiltered2d,
       .name = "upsample_filtered2d",
       .operands = with_sizes,
       .attributes =
           scales +
           Attrs{{"align_corners", Kind::Int}, {"cubic", Kind::Int}, {"antialias", Kind::Int}},
       .infer_shape = resized},
      {.op = Op::Dropout,
       .name = "dropout",
       .operands = input,
       .attributes = {{"p", Kind::Float, kRequired}, {"whole_channels", Kind::Int}},
       .infer_shape = same,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Detach,
       .name = "detach",
       .operands = input,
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

      {.op = Op::Expand,
       .name = "expand",
       .operands = with_sizes,
       .infer_shape = sized,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Permute,
       .name = "permute",
       .operands = input,
       .attributes = {{"order", Kind::Ints, kRequired}},
       .infer_shape = permuted,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Slice,
       .name = "slice",
       .operands = input + Operands{{"start", Role::Size}, {"end", Role::Size}},
       .attributes = axis + Attrs{{"step", Kind::Int}},
       .infer_shape = sliced,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      // The modes are constant, reflect, replicate and circular.
      {.op = Op::Pad,
       .name = "pad",
       .operands = input + Operands{{"before", Role::Size}, {"after", Role::Size}},
       .attributes = axis + Attrs{{"mode", Kind::Text, kRequired}, {"value", Kind::Float}},
       .infer_shape = padded,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Roll,
       .name = "roll",
       .operands = input + Operands{{"shift", Role::Size}},
       .attributes = axis,
       .infer_shape = along_axis,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Flip,
       .name = "flip",
       .operands = input,
       .attributes = axis,
       .infer_shape = along_axis,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Unfold,
       .name = "unfold",
       .operands = input,
       .attributes = axis + Attrs{{"size", Kind::Int, kRequired}, {"step", Kind::Int, kRequired}},
       .infer_shape = unfolded,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      // input[:, ..., indices[0], indices[1], ...], where the first index is for `axis`.
      {.op = Op::Index,
       .name = "index",
       .operands = {{"input", Role::Parameter}, {"indices", Role::Index, Count::Many}},
       .attributes = axis,
       .infer_shape = indexed,
       .result = ResultType::LikeInput},
      // The input with `values` at `positions`, which count its elements: a write into a view.
      {.op = Op::Put,
       .name = "put",
       .operands = {{"input", Role::Parameter},
                    {"positions", Role::Index},
                    {"values", Role::Parameter}},
       .infer_shape = same,
       .result = ResultType::LikeInput},
      {.op = Op::Arange,
       .name = "arange",
       .operands = {{"start", Role::Size}, {"end", Role::Size}, {"step", Role::Size}},
       .infer_shape = counted,
       .result = ResultType::Int},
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
