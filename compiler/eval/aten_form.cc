#include "compiler/eval/aten_form.h"

#include <llvm/ADT/Sequence.h>

#include "compiler/ir/lexer.h"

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
        return sformat("aten::conv2d($0, $1, {}, {}, {}, {}, {})", operand(2), pair("stride", 1),
                       pair("padding", 0), pair("dilation", 1), integer("groups", 1));
      case Op::Linear:
        return sformat("aten::linear($0, $1, {})", operand(2));
      case Op::Conv2dBn:
        return batch_norm(of(Op::Conv2d), 3);
      case Op::LinearBn:
        return batch_norm(of(Op::Linear), 3);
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
      case Op::Cat:
        return sformat("aten::cat({}, {})", operands_from(0), integer("axis"));
      case Op::MaxPool2d:
        return sformat("aten::max_pool2d($0, {}, {}, {})", window(), pair("dilation", 1),
                       flag("ceil_mode"));
      case Op::AvgPool2d:
        return sformat("aten::avg_pool2d($0, {}, {}, {})", window(), flag("ceil_mode"),
                       flag("count_padding"));
      case Op::AdaptiveAvgPool2d:
        return sformat("aten::adaptive_avg_pool2d($0, {})", pair("size", 1));
      case Op::UpsampleNearest2d:
        return upsample("nearest2d", "");
      case Op::UpsampleBilinear2d:
        return upsample("bilinear2d", flag("align_corners") + ", ");
      case Op::Flatten:
        return sformat("aten::flatten.using_ints($0, {}, {})", integer("first"), integer("last"));
      case Op::Reshape:
        return sformat("aten::reshape($0, {})", operands_from(1));
      case Op::Pointwise:
      case Op::Aten:
        return node_.attributes.get<std::string>("call");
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
    return sformat("aten::upsample_{}.vec($0, {}, {}{})", mode, sized ? operands_from(1) : "none",
                   options, sized ? "none" : sformat("[{}, {}]", real("scale_h"), real("scale_w")));
  }

  std::string size_arithmetic() const {
    const auto& function = node_.attributes.get<std::string>("function");
    const std::string call =
        sformat("aten::{}.int($0, $1)", function == "mod" ? "remainder" : function);
    const bool compares = function.size() == 2;
    return compares ? sformat("aten::Int.bool({})", call) : call;
  }

  const ir::NodeSpec& node_;
};

}  // namespace

ir::Expr aten_form(const ir::NodeSpec& node) {
  return ir::Expr::parse(Form::activated(Form(node).of(node.op), node.activation));
}

}  // namespace qatc::eval
