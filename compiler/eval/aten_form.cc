#include "compiler/eval/aten_form.h"

#include <llvm/ADT/Sequence.h>

#include "compiler/eval/aten.h"
#include "compiler/ir/lexer.h"
#include "runtime/base/geometry.h"

namespace qatc::eval {
namespace {

using ir::Op;

/// Spells the operands and attributes of a node as arguments.
class Form {
 public:
  explicit Form(const ir::NodeSpec& node) : node_(node) {}

  std::string of(Op op) const {
    switch (op) {
      case Op::SizeOf:
        return sformat("aten::size.int($0, {})", integer("axis"));
      case Op::SizeConstant:
        return std::to_string(integer("value"));
      case Op::SizeArithmetic:
        return size_arithmetic();
      case Op::Conv2d:
        if (integer("transposed")) return transposed_conv();
        return sformat("aten::conv2d($0, $1, {}, {}, {}, {}, {})", operand(2), pair("stride", 1),
                       pair("padding", 0), pair("dilation", 1), integer("groups", 1));
      case Op::Linear:
        return sformat("aten::linear($0, $1, {})", operand(2));
      case Op::Conv2dBn:
        return batch_norm(of(Op::Conv2d), 3);
      case Op::LinearBn:
        return batch_norm(of(Op::Linear), 3);
      case Op::MatMul:
        return "aten::matmul($0, $1)";
      case Op::Embedding:
        return sformat("aten::embedding($1, $0, {})", integer("padding_index", -1));
      case Op::BatchNorm:
        return batch_norm("$0", 1);
      case Op::Affine:
        return sformat("aten::add.Tensor(aten::mul.Tensor($0, {}), {})", per_channel(1),
                       per_channel(2));
      case Op::Relu:
        return activated("$0", Activation::Relu);
      case Op::Relu6:
        return activated("$0", Activation::Relu6);
      case Op::Add:
        return sformat("aten::add.Tensor($0, $1, alpha={})", real("alpha", 1));
      case Op::Mul:
        return "aten::mul.Tensor($0, $1)";
      case Op::Binary:
        return binary();
      case Op::Compare:
        return sformat("aten::{}.Tensor($0, $1)", text("function"));
      case Op::Where:
        return "aten::where.self($0, $1, $2)";
      case Op::Cast:
        return sformat("aten::to.dtype($0, {})", scalar_type_number(node_.type.dtype));
      case Op::Reduce:
        return reduce();
      case Op::Cumsum:
        return sformat("aten::cumsum($0, {})", integer("axis"));
      case Op::Softmax:
        if (integer("safe")) return sformat("aten::_safe_softmax($0, {})", integer("axis"));
        return sformat("aten::{}softmax.int($0, {})", integer("log") ? "log_" : "",
                       integer("axis"));
      case Op::LayerNorm:
        return sformat("aten::layer_norm($0, [{}], {}, {}, {})",
                       join(llvm::seq(integer("axis"), rank()), ", ", extent), operand(1),
                       operand(2), real("eps"));
      case Op::Cat:
        return sformat("aten::cat({}, {})", operands_from(0), integer("axis"));
      case Op::MaxPool2d:
        return sformat("aten::max_pool2d($0, {}, {}, {})", window(), pair("dilation", 1),
                       flag("ceil_mode"));
      case Op::AvgPool2d:
        return sformat("aten::avg_pool2d($0, {}, {}, {})", window(), flag("ceil_mode"),
                       flag("count_padding"));
      case Op::AdaptiveAvgPool2d:
        return sformat("aten::adaptive_avg_pool2d($0, {})", pooled_size());
      case Op::AdaptiveMaxPool2d:
        return sformat("item(aten::adaptive_max_pool2d($0, {}), 0)", pooled_size());
      case Op::UpsampleNearest2d:
        return upsample(integer("exact") ? "_upsample_nearest_exact2d" : "upsample_nearest2d", "");
      case Op::UpsampleFiltered2d:
        return upsample(integer("antialias")
                            ? sformat("_upsample_bi{}2d_aa", integer("cubic") ? "cubic" : "linear")
                            : "upsample_bicubic2d",
                        flag("align_corners") + ", ");
      case Op::UpsampleBilinear2d:
        return upsample("upsample_bilinear2d", flag("align_corners") + ", ");
      case Op::Flatten:
        return sformat("aten::flatten.using_ints($0, {}, {})", integer("first"), integer("last"));
      case Op::Reshape:
        return sformat("aten::reshape($0, {})", operands_from(1));
      case Op::Expand:
        return sformat("aten::expand($0, {})", operands_from(1));
      case Op::Permute:
        return sformat("aten::permute($0, [{}])", join(node_.attributes.get<Ints>("order"), ", "));
      case Op::Slice:
        return sformat("aten::slice.Tensor($0, {}, $1, $2, {})", integer("axis"),
                       integer("step", 1));
      case Op::Pad:
        return pad();
      case Op::Roll:
        return sformat("aten::roll($0, [$1], [{}])", integer("axis"));
      case Op::Flip:
        return sformat("aten::flip($0, [{}])", integer("axis"));
      case Op::Unfold:
        return sformat("aten::unfold($0, {}, {}, {})", integer("axis"), integer("size"),
                       integer("step"));
      case Op::Index:
        return sformat("aten::index.Tensor($0, [{}{})", repeated("none, ", integer("axis")),
                       operands_from(1).substr(1));
      case Op::Put:
        return "aten::put($0, $1, $2)";
      case Op::Arange:
        return "aten::arange.start_step($0, $1, $2, dtype=4, device=device())";
      case Op::Pointwise:
      case Op::Aten:
        return node_.attributes.get<std::string>("call");
      case Op::Detach:
        return "aten::detach($0)";
      case Op::Dropout:
      case Op::Observe:
        return "$0";
      default:
        throw std::logic_error(node_.name() + " has no ATen form");
    }
  }

  static std::string activated(const std::string& value, Activation activation) {
    if (activation == Activation::None) return value;
    return sformat("aten::{}({})", activation == Activation::Relu ? "relu" : "relu6", value);
  }

 private:
  int64_t integer(std::string_view name, int64_t fallback = 0) const {
    return node_.attributes.get_or(name, fallback);
  }
  std::string real(std::string_view name, double fallback = 0) const {
    return ir::float_text(node_.attributes.get_or(name, fallback));
  }
  std::string flag(std::string_view name) const { return integer(name) ? "true" : "false"; }
  std::string pair(std::string_view name, int64_t fallback) const {
    return sformat("[{}]", join(node_.attributes.get_or(name, Ints(2, fallback)), ", "));
  }
  const std::string& text(std::string_view name) const {
    return node_.attributes.get<std::string>(name);
  }
  int64_t rank() const { return node_.operands[0]->type().rank(); }
  static std::string extent(int64_t axis) { return sformat("aten::size.int($0, {})", axis); }
  static std::string repeated(std::string_view part, int64_t times) {
    return join(llvm::seq(std::max<int64_t>(times, 0)), "", [&](int64_t) { return part; });
  }

  std::string pooled_size() const {
    const auto [height, width] = pair_attribute(node_.attributes, "size", 0);
    return sformat("[{}, {}]", height ? std::to_string(height) : extent(2),
                   width ? std::to_string(width) : extent(3));
  }

  std::string transposed_conv() const {
    const int64_t groups = integer("groups", 1);
    return sformat("aten::conv_transpose2d.input($0, {}, {}, {}, {}, {}, {}, {})",
                   swap_channel_axes(groups).applied_to(ir::Expr::parse("$1")).print(), operand(2),
                   pair("stride", 1), pair("padding", 0), pair("output_padding", 0), groups,
                   pair("dilation", 1));
  }

  std::string binary() const {
    const std::string& function = text("function");
    if (function == "prelu")
      return "aten::where.self(aten::gt.Scalar($0, 0), $0, aten::mul.Tensor($0, $1))";
    if (function == "max" || function == "min") return sformat("aten::{}imum($0, $1)", function);
    return sformat("aten::{}.Tensor{}($0, $1)", function, function == "pow" ? "_Tensor" : "");
  }

  std::string reduce() const {
    const std::string& function = text("function");
    if (function.starts_with("arg"))
      return sformat("aten::{}($0, {}, true)", function, integer("first"));
    const std::string name =
        function == "sum" ? "sum.dim_IntList" : (function == "mean" ? "mean.dim" : "a" + function);
    return sformat("aten::{}($0, [{}], true)", name,
                   join(llvm::seq_inclusive(integer("first"), integer("last")), ", "));
  }

  /// PyTorch counts from the last axis, and but for constants wants amounts for every spatial one.
  std::string pad() const {
    const bool fills = text("mode") == "constant";
    const int64_t axis = integer("axis");
    return sformat("aten::pad($0, [{}$1, $2{}], {}, {})", repeated("0, 0, ", rank() - 1 - axis),
                   repeated(", 0, 0", fills ? 0 : axis - 2), ir::quote(text("mode")),
                   fills ? real("value") : "none");
  }

  std::string window() const {
    return sformat("{}, {}, {}", pair("kernel", 1), pair("stride", 1), pair("padding", 0));
  }
  std::string operand(size_t index) const {
    return index < node_.operands.size() && node_.operands[index] ? sformat("${}", index) : "none";
  }
  std::string operands_from(size_t first) const {
    const auto indices = llvm::seq(first, node_.operands.size());
    return sformat("[{}]", join(indices, ", ", [&](size_t index) { return operand(index); }));
  }
  std::string per_channel(size_t index) const {
    Ints shape(node_.operands[0]->type().rank() - 1, 1);
    shape[0] = -1;
    return sformat("aten::view({}, [{}])", operand(index), join(shape, ", "));
  }

  std::string batch_norm(const std::string& input, size_t first) const {
    return sformat("aten::batch_norm({}, {}, {}, {}, {}, false, 0.0, {}, true)", input,
                   operand(first), operand(first + 1), operand(first + 2), operand(first + 3),
                   real("eps"));
  }

  std::string upsample(std::string_view mode, const std::string& options) const {
    const bool sized = node_.operands.size() > 1;
    return sformat("aten::{}.vec($0, {}, {}{})", mode, sized ? operands_from(1) : "none", options,
                   sized ? "none" : sformat("[{}, {}]", real("scale_h"), real("scale_w")));
  }

  std::string size_arithmetic() const {
    const auto& function = node_.attributes.get<std::string>("function");
    if (function == "max" || function == "min") return sformat("prim::{}.int($0, $1)", function);
    const std::string call =
        sformat("aten::{}.int($0, $1)", function == "mod" ? "remainder" : function);
    const bool compares = function.size() == 2;
    return compares ? sformat("aten::Int.bool({})", call) : call;
  }

  const ir::NodeSpec& node_;
};

}  // namespace

ir::Expr swap_channel_axes(int64_t groups) {
  return ir::Expr::parse(
      sformat("aten::flatten.using_ints(aten::transpose.int(aten::unflatten.int($0, 0, [{}, -1]), "
              "1, 2), 0, 1)",
              groups));
}

ir::Expr aten_form(const ir::NodeSpec& node) {
  return ir::Expr::parse(Form::activated(Form(node).of(node.op), node.activation));
}

}  // namespace qatc::eval
