// The description of each op that the compiler and the runtime share: what it takes, what it gives,
// and how it is quantized.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/base/type.h"
#include "runtime/ops/attrs.h"

namespace qatc::ops {

enum class Op : uint8_t {
  Input,
  Constant,
  Output,
  SizeOf,
  SizeConstant,
  SizeArithmetic,
  SizeCheck,
  Conv2d,
  Linear,
  Conv2dBn,
  LinearBn,
  MatMul,
  Attention,
  Recurrent,
  Embedding,
  BatchNorm,
  Affine,
  Relu,
  Relu6,
  Pointwise,
  Add,
  Mul,
  Binary,
  Compare,
  Where,
  Cast,
  Reduce,
  Cumsum,
  Softmax,
  LayerNorm,
  Hadamard,
  Cat,
  MaxPool2d,
  AvgPool2d,
  AdaptiveAvgPool2d,
  AdaptiveMaxPool2d,
  UpsampleNearest2d,
  UpsampleBilinear2d,
  UpsampleFiltered2d,
  GridSample,
  Dropout,
  Detach,
  Flatten,
  Reshape,
  Expand,
  Permute,
  Slice,
  Pad,
  Roll,
  Flip,
  Unfold,
  Index,
  Put,
  TopK,
  Arange,
  Aten,
  Observe,
  FakeQuant,
  Quantize,
  Dequantize,
};

/// What an operand is to its op.
enum class Role : uint8_t {
  Data,       ///< An activation: uint8 in the op's quantized form.
  Weight,     ///< int8 in the quantized form.
  Bias,       ///< int32 in the quantized form.
  Parameter,  ///< A tensor that is never quantized.
  Index,      ///< Positions, as int64.
  Size,
  Any,
};

enum class Count : uint8_t { One, Optional, Many };

struct OperandDef {
  std::string_view name;
  Role role;
  Count count = Count::One;  ///< Only the last operand may be Many, which includes none.
};

/// In the order of the alternatives of Attribute.
enum class AttributeKind : uint8_t { Int, Float, Text, Ints, Tensor };

struct AttributeDef {
  std::string_view name;
  AttributeKind kind;
  bool required = false;
};

/// Ops sorted by where the range of their int8 result comes from.
enum class QuantRule : uint8_t {
  None,       ///< No int8 form.
  Weighted,   ///< Has weights and an observed range, and can give float straight from int32.
  Product,    ///< The same, but what it multiplies by is an activation too.
  Stored,     ///< Keeps its weights in 8 bits, and gives float.
  Internal,   ///< Takes and gives float, and rounds its operands by their own ranges.
  Observed,   ///< Requantizes to an observed range.
  Inherited,  ///< Picks or moves elements, so the one op serves float and uint8 alike.
};

/// Which elements of its operands an element of an op's result comes from.
enum class Access : uint8_t {
  Other,
  Elementwise,  ///< Those in its own place, after the operands are broadcast.
  Aligned,      ///< The same, but the input has the result's shape.
  AlongAxis,    ///< Those that differ from its place in the op's `axis` alone.
  ByRow,        ///< The input's row along the last axis, and parameters.
  Rearranging,  ///< One element of the input, each of which is used once.
};

/// Where the dtype of an op's result comes from.
enum class ResultType : uint8_t { Float, Bool, Int, LikeInput, LikeLast, Size, Declared };

/// What a shape rule sees of one use of an op.
struct ShapeQuery {
  struct Operand {
    const Shape* shape = nullptr;  ///< Null leaves out an optional one.
    std::optional<int64_t> size;   ///< The number in a size operand, if that is known.
  };

  std::span<const Operand> operands;
  const Attributes& attributes;
  const Shape& declared;  ///< For the ops whose shape only their maker can know.
};

struct OpDef {
  Op op;
  std::string_view name;
  std::vector<OperandDef> operands;
  std::vector<AttributeDef> attributes;
  Shape (*infer_shape)(const ShapeQuery&);
  Access access = Access::Other;
  ResultType result = ResultType::Float;
  QuantRule rule = QuantRule::None;
  bool takes_activation = false;                ///< Can apply a ReLU or ReLU6 to its result.
  Activation is_activation = Activation::None;  ///< Is one.
  std::optional<Op> with_batch_norm;            ///< The op that is this one and a batch norm.
  bool has_effect = false;                      ///< Stays even without users.
  bool takes_images = false;                    ///< It is fastest on channels-last operands.
  /// If it is a `Unary` or a `Binary` function of numbers, how many it takes. Those can be
  /// post-ops.
  size_t arity = 0;

  const OperandDef& operand(size_t index) const {
    return operands.at(std::min(index, operands.size() - 1));
  }
  bool has_quantized_form() const {
    return rule != QuantRule::None && rule != QuantRule::Inherited;
  }
  /// Whether it sums products in int32. These are the ops that rounding is done for.
  bool accumulates() const { return rule == QuantRule::Weighted || rule == QuantRule::Product; }
  bool has_weights() const { return rule == QuantRule::Weighted || rule == QuantRule::Stored; }

  /// For a fused op such as conv2d_bn: the op without the batch norm.
  std::optional<Op> without_batch_norm() const;
};

std::span<const OpDef> op_table();
const OpDef& definition(Op op);

/// An op in one of its forms.
struct Form {
  Op op{};
  bool quantized = false;
  Activation activation = Activation::None;

  /// "quantized::conv2d_relu"
  std::string name() const;
  /// Every form that exists, by its name.
  static const std::map<std::string, Form, std::less<>>& all();
};

}  // namespace qatc::ops
