#include "runtime/ops/op.h"

#include "runtime/ops/shape_rules.h"

namespace qatc::ops {
namespace {

using namespace shape_rules;

template <class T>
std::vector<T> operator+(std::vector<T> a, const std::vector<T>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

template <class Struct, class Member>
AttributeDef definition_of(const Field<Struct, Member>& field) {
  const Attribute example = typename Codec<Member>::Stored{};
  return {field.name, static_cast<AttributeKind>(example.index()),
          field.presence == Presence::Required};
}

template <class... Structs>
std::vector<AttributeDef> fields() {
  return std::apply(
      [](const auto&... field) { return std::vector<AttributeDef>{definition_of(field)...}; },
      std::tuple_cat(Structs::fields()...));
}

std::vector<OpDef> build_table() {
  using Operands = std::vector<OperandDef>;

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

  const Operands numbers = {{"input", Role::Parameter}, {"other", Role::Parameter}};
  const auto weights = fields<attrs::WeightScheme, attrs::FittedScales>();

  return {
      {.op = Op::Input,
       .name = "input",
       .attributes = fields<attrs::Input>(),
       .infer_shape = declared,
       .result = ResultType::Declared,
       .has_effect = true},
      {.op = Op::Constant,
       .name = "constant",
       .attributes = fields<attrs::Constant>(),
       .infer_shape = declared,
       .result = ResultType::Declared},
      {.op = Op::Output,
       .name = "output",
       .operands = {{"values", Role::Any, Count::Many}},
       .attributes = fields<attrs::Output>(),
       .infer_shape = scalar,
       .has_effect = true},

      {.op = Op::SizeOf,
       .name = "size::of",
       .operands = {{"input", Role::Any}},
       .attributes = fields<attrs::Axis>(),
       .infer_shape = measured,
       .result = ResultType::Size},
      {.op = Op::SizeConstant,
       .name = "size::constant",
       .attributes = fields<attrs::Size>(),
       .infer_shape = scalar,
       .result = ResultType::Size},
      {.op = Op::SizeArithmetic,
       .name = "size::arithmetic",
       .operands = {{"a", Role::Size}, {"b", Role::Size}},
       .attributes = fields<attrs::SizeArithmetic>(),
       .infer_shape = scalar,
       .result = ResultType::Size},
      // The graph is valid only for shapes at which `size` has this value.
      {.op = Op::SizeCheck,
       .name = "size::check",
       .operands = {{"size", Role::Size}},
       .attributes = fields<attrs::Size>(),
       .infer_shape = scalar,
       .result = ResultType::Size,
       .has_effect = true},

      {.op = Op::Conv2d,
       .name = "conv2d",
       .operands = weighted,
       .attributes = weights + fields<attrs::Conv, attrs::TokenScheme>(),
       .infer_shape = convolved,
       .rule = QuantRule::Weighted,
       .takes_activation = true,
       .with_batch_norm = Op::Conv2dBn,
       .takes_images = true},
      {.op = Op::Linear,
       .name = "linear",
       .operands = weighted,
       .attributes = weights + fields<attrs::TokenScheme>(),
       .infer_shape = projected,
       .access = Access::ByRow,
       .rule = QuantRule::Weighted,
       .takes_activation = true,
       .with_batch_norm = Op::LinearBn},
      {.op = Op::Conv2dBn,
       .name = "conv2d_bn",
       .operands = weighted + statistics,
       .attributes = weights + fields<attrs::Conv, attrs::BatchNorm>(),
       .infer_shape = convolved,
       .rule = QuantRule::Weighted,
       .takes_activation = true},
      {.op = Op::LinearBn,
       .name = "linear_bn",
       .operands = weighted + statistics,
       .attributes = weights + fields<attrs::BatchNorm>(),
       .infer_shape = projected,
       .rule = QuantRule::Weighted,
       .takes_activation = true},
      {.op = Op::MatMul,
       .name = "matmul",
       .operands = input + Operands{{"other", Role::Data}},
       .infer_shape = multiplied,
       .rule = QuantRule::Product,
       .takes_activation = true},
      // softmax(query @ key.mT * scale + bias) @ value. A query that sees no key gives zeros.
      {.op = Op::Attention,
       .name = "attention",
       .operands = {{"query", Role::Parameter},
                    {"key", Role::Parameter},
                    {"value", Role::Parameter},
                    {"scale", Role::Parameter},
                    {"bias", Role::Parameter, Count::Optional}},
       .attributes = fields<attrs::Attention, attrs::TokenScheme>(),
       .infer_shape = attended,
       .rule = QuantRule::Internal},
      // One layer of an LSTM, a GRU or an RNN, in one direction. It gives what ATen's op does, end
      // to end along one axis: the output of each step, the last hidden state, and the last cell
      // state.
      {.op = Op::Recurrent,
       .name = "recurrent",
       .operands = {{"input", Role::Parameter},
                    {"input_weight", Role::Weight},
                    {"hidden_weight", Role::Weight},
                    {"input_bias", Role::Parameter, Count::Optional},
                    {"hidden_bias", Role::Parameter, Count::Optional},
                    {"hidden_state", Role::Parameter},
                    {"cell_state", Role::Parameter, Count::Optional},
                    {"projection", Role::Weight, Count::Optional}},
       .attributes = weights + fields<attrs::Recurrent, attrs::TokenScheme>(),
       .infer_shape = recurred,
       .rule = QuantRule::Stored},
      {.op = Op::Embedding,
       .name = "embedding",
       .operands = {{"indices", Role::Index}, {"weight", Role::Weight}},
       .attributes = weights + fields<attrs::Embedding>(),
       .infer_shape = embedded,
       .rule = QuantRule::Stored},
      {.op = Op::BatchNorm,
       .name = "batch_norm",
       .operands = input + statistics,
       .attributes = fields<attrs::BatchNorm>(),
       .infer_shape = per_channel,
       .rule = QuantRule::Observed,
       .takes_activation = true},
      // input * gain[c] + shift[c]: a batch norm that is frozen and has no layer to fold into.
      {.op = Op::Affine,
       .name = "affine",
       .operands = input + Operands{{"gain", Role::Parameter}, {"shift", Role::Parameter}},
       .infer_shape = per_channel,
       .rule = QuantRule::Observed,
       .takes_activation = true,
       .takes_images = true},
      {.op = Op::Relu,
       .name = "relu",
       .operands = input,
       .infer_shape = same,
       .access = Access::Elementwise,
       .rule = QuantRule::Observed,
       .is_activation = Activation::Relu,
       .arity = 1},
      {.op = Op::Relu6,
       .name = "relu6",
       .operands = input,
       .infer_shape = same,
       .access = Access::Elementwise,
       .rule = QuantRule::Observed,
       .is_activation = Activation::Relu6,
       .arity = 1},
      // Any other function of one value.
      {.op = Op::Pointwise,
       .name = "pointwise",
       .operands = input,
       .attributes = fields<attrs::Call, attrs::Pointwise>(),
       .infer_shape = same,
       .access = Access::Elementwise,
       .rule = QuantRule::Observed,
       .arity = 1},
      {.op = Op::Add,
       .name = "add",
       .operands = input + Operands{{"other", Role::Data}},
       .attributes = fields<attrs::Add>(),
       .infer_shape = summed,
       .access = Access::Aligned,
       .rule = QuantRule::Observed,
       .takes_activation = true,
       .takes_images = true,
       .arity = 2},
      // `other` has the shape of `input`, or one value for each channel of each image.
      {.op = Op::Mul,
       .name = "mul",
       .operands = input + Operands{{"other", Role::Data}},
       .infer_shape = same,
       .access = Access::Aligned,
       .rule = QuantRule::Observed,
       .takes_activation = true,
       .takes_images = true,
       .arity = 2},
      {.op = Op::Binary,
       .name = "binary",
       .operands = numbers,
       .attributes = fields<attrs::Binary>(),
       .infer_shape = broadcast,
       .access = Access::Elementwise,
       .result = ResultType::LikeInput,
       .takes_activation = true,
       .arity = 2},
      {.op = Op::Compare,
       .name = "compare",
       .operands = numbers,
       .attributes = fields<attrs::Compare>(),
       .infer_shape = broadcast,
       .access = Access::Elementwise,
       .result = ResultType::Bool},
      {.op = Op::Where,
       .name = "where",
       .operands = Operands{{"condition", Role::Parameter}} + numbers,
       .infer_shape = broadcast,
       .access = Access::Elementwise,
       .result = ResultType::LikeLast},
      {.op = Op::Cast,
       .name = "cast",
       .operands = {{"input", Role::Parameter}},
       .infer_shape = same,
       .access = Access::Elementwise,
       .result = ResultType::Declared},
      {.op = Op::Reduce,
       .name = "reduce",
       .operands = input,
       .attributes = fields<attrs::Reduce>(),
       .infer_shape = reduced,
       .result = ResultType::Declared},
      {.op = Op::Cumsum,
       .name = "cumsum",
       .operands = {{"input", Role::Parameter}},
       .attributes = fields<attrs::Axis>(),
       .infer_shape = along_axis,
       .access = Access::AlongAxis,
       .result = ResultType::LikeInput},
      {.op = Op::Softmax,
       .name = "softmax",
       .operands = input,
       .attributes = fields<attrs::Softmax>(),
       .infer_shape = along_axis,
       .access = Access::AlongAxis},
      {.op = Op::LayerNorm,
       .name = "layer_norm",
       .operands = input + Operands{{"gamma", Role::Parameter, Count::Optional},
                                    {"beta", Role::Parameter, Count::Optional}},
       .attributes = fields<attrs::LayerNorm>(),
       .infer_shape = along_axis},
      // Of input * gains, along the last axis; see runtime/base/hadamard.h.
      {.op = Op::Hadamard,
       .name = "hadamard",
       .operands = {{"input", Role::Parameter}, {"gains", Role::Parameter}},
       .infer_shape = rotated,
       .access = Access::ByRow},
      {.op = Op::Cat,
       .name = "cat",
       .operands = input + Operands{{"others", Role::Data, Count::Many}},
       .attributes = fields<attrs::Axis>(),
       .infer_shape = joined,
       .access = Access::AlongAxis,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Observed,
       .takes_images = true},

      {.op = Op::MaxPool2d,
       .name = "max_pool2d",
       .operands = input,
       .attributes = fields<attrs::Pool, attrs::MaxPool>(),
       .infer_shape = pooled,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited,
       .takes_images = true},
      {.op = Op::AvgPool2d,
       .name = "avg_pool2d",
       .operands = input,
       .attributes = fields<attrs::Pool, attrs::AvgPool>(),
       .infer_shape = pooled,
       .rule = QuantRule::Observed,
       .takes_images = true},
      {.op = Op::AdaptiveAvgPool2d,
       .name = "adaptive_avg_pool2d",
       .operands = input,
       .attributes = fields<attrs::AdaptivePool>(),
       .infer_shape = adapted,
       .rule = QuantRule::Observed,
       .takes_images = true},
      {.op = Op::AdaptiveMaxPool2d,
       .name = "adaptive_max_pool2d",
       .operands = input,
       .attributes = fields<attrs::AdaptivePool>(),
       .infer_shape = adapted,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited,
       .takes_images = true},
      {.op = Op::UpsampleNearest2d,
       .name = "upsample_nearest2d",
       .operands = with_sizes,
       .attributes = fields<attrs::Resize>(),
       .infer_shape = resized,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited,
       .takes_images = true},
      {.op = Op::UpsampleBilinear2d,
       .name = "upsample_bilinear2d",
       .operands = with_sizes,
       .attributes = fields<attrs::Resize>(),
       .infer_shape = resized,
       .rule = QuantRule::Observed,
       .takes_images = true},

      // Bicubic, antialiased, or both.
      {.op = Op::UpsampleFiltered2d,
       .name = "upsample_filtered2d",
       .operands = with_sizes,
       .attributes = fields<attrs::Resize>(),
       .infer_shape = resized,
       .takes_images = true},
      // `grid` is [batch, height, width, 2]: for each result, an x and a y from -1 to 1.
      {.op = Op::GridSample,
       .name = "grid_sample",
       .operands = input + Operands{{"grid", Role::Parameter}},
       .attributes = fields<attrs::GridSample>(),
       .infer_shape =
           [](const ShapeQuery& use) {
             return attrs::GridSample::shape(*use.operands[0].shape, *use.operands[1].shape);
           },
       .takes_images = true},
      {.op = Op::Dropout,
       .name = "dropout",
       .operands = input,
       .attributes = fields<attrs::Dropout>(),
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
       .attributes = fields<attrs::Flatten>(),
       .infer_shape = flattened,
       .access = Access::Rearranging,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Reshape,
       .name = "reshape",
       .operands = with_sizes,
       .infer_shape = sized,
       .access = Access::Rearranging,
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
       .attributes = fields<attrs::Permute>(),
       .infer_shape = permuted,
       .access = Access::Rearranging,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Slice,
       .name = "slice",
       .operands = input + Operands{{"start", Role::Size}, {"end", Role::Size}},
       .attributes = fields<attrs::Slice>(),
       .infer_shape = sliced,
       .access = Access::AlongAxis,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Pad,
       .name = "pad",
       .operands = input + Operands{{"before", Role::Size}, {"after", Role::Size}},
       .attributes = fields<attrs::Pad>(),
       .infer_shape = padded,
       .access = Access::AlongAxis,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited,
       .takes_images = true},
      {.op = Op::Roll,
       .name = "roll",
       .operands = input + Operands{{"shift", Role::Size}},
       .attributes = fields<attrs::Axis>(),
       .infer_shape = along_axis,
       .access = Access::AlongAxis,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Flip,
       .name = "flip",
       .operands = input,
       .attributes = fields<attrs::Axis>(),
       .infer_shape = along_axis,
       .access = Access::AlongAxis,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      {.op = Op::Unfold,
       .name = "unfold",
       .operands = input,
       .attributes = fields<attrs::Unfold>(),
       .infer_shape = unfolded,
       .result = ResultType::LikeInput,
       .rule = QuantRule::Inherited},
      // input[:, ..., indices[0], indices[1], ...], where the first index is for `axis`.
      {.op = Op::Index,
       .name = "index",
       .operands = {{"input", Role::Parameter}, {"indices", Role::Index, Count::Many}},
       .attributes = fields<attrs::Axis, attrs::Index>(),
       .infer_shape = indexed,
       .result = ResultType::LikeInput},
      // The input with `values` at `positions`, which count its elements.
      {.op = Op::Put,
       .name = "put",
       .operands = {{"input", Role::Parameter},
                    {"positions", Role::Index},
                    {"values", Role::Parameter}},
       .attributes = fields<attrs::Put>(),
       .infer_shape = same,
       .result = ResultType::LikeInput},
      // The positions of the `count` largest or smallest elements along the axis, in that order.
      // NaN is the largest, and of equal ones the earlier comes first.
      {.op = Op::TopK,
       .name = "top_k",
       .operands = {{"input", Role::Parameter}, {"count", Role::Size}},
       .attributes = fields<attrs::TopK>(),
       .infer_shape = ranked,
       .result = ResultType::Int},
      {.op = Op::Arange,
       .name = "arange",
       .operands = {{"start", Role::Size}, {"end", Role::Size}, {"step", Role::Size}},
       .infer_shape = counted,
       .result = ResultType::Int},
      // Any other op of LibTorch.
      {.op = Op::Aten,
       .name = "aten",
       .operands = {{"operands", Role::Any, Count::Many}},
       .attributes = fields<attrs::Call>(),
       .infer_shape = declared,
       .result = ResultType::Declared},

      // Both mark a place where the int8 model rounds. `range` is [low, high] of what has passed,
      // and the rest is the observer's own. `observe` changes nothing; `fake_quant` rounds.
      {.op = Op::Observe,
       .name = "observe",
       .operands = with_range,
       .attributes = fields<attrs::Marker, attrs::Symmetry>(),
       .infer_shape = same},
      {.op = Op::FakeQuant,
       .name = "fake_quant",
       .operands = with_range,
       .attributes = fields<attrs::Marker, attrs::Symmetry>(),
       .infer_shape = same},
      // With a scale for each token, it rounds input - centre, which is for the last axis.
      {.op = Op::Quantize,
       .name = "quantize",
       .operands = input + Operands{{"centre", Role::Parameter, Count::Optional}},
       .attributes = fields<attrs::Symmetry>(),
       .infer_shape = per_last_axis,
       .access = Access::ByRow,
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

std::string Form::name() const {
  constexpr std::array<std::string_view, 3> kSuffixes = {"", "_relu", "_relu6"};
  return sformat("{}{}{}", quantized ? "quantized::" : "", definition(op).name,
                 kSuffixes.at(static_cast<size_t>(activation)));
}

const std::map<std::string, Form, std::less<>>& Form::all() {
  static const auto forms = [] {
    std::map<std::string, Form, std::less<>> found;
    for (const OpDef& def : op_table()) {
      for (const Activation activation : {Activation::None, Activation::Relu, Activation::Relu6}) {
        for (const bool quantized : {false, true}) {
          if (activation != Activation::None && !def.takes_activation) continue;
          if (quantized && !def.has_quantized_form()) continue;
          const Form form{def.op, quantized, activation};
          found.emplace(form.name(), form);
        }
      }
    }
    return found;
  }();
  return forms;
}

}  // namespace qatc::ops
