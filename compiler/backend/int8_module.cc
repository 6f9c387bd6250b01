#include "compiler/backend/int8_module.h"

#include "compiler/backend/script_writer.h"
#include "compiler/eval/aten_form.h"
#include "compiler/eval/integer_ops.h"
#include "compiler/eval/math.h"
#include "compiler/eval/module_spec.h"
#include "compiler/ir/lexer.h"
#include "compiler/ir/text.h"
#include "runtime/base/arithmetic.h"

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;

constexpr std::string_view kTokensSource =
#include "compiler/backend/int8_tokens.inc"
    ;

constexpr int kQUInt8 = 13;  // c10::ScalarType

std::string scale_and_zero_point(const Node& node) {
  const Quantization& q = node.type().quant();
  return sformat("{}, {}", ir::float_text(q.scale()), q.zero_point);
}

/// Of the ops that only move or pick elements, those that PyTorch has for quantized tensors on
/// every engine. The others go through float, which gives the same integers back.
bool takes_integers(const Node& node) {
  return llvm::is_contained(
      {Op::MaxPool2d, Op::UpsampleNearest2d, Op::Flatten, Op::Reshape, Op::Permute, Op::Slice},
      node.op());
}

class Int8Writer {
 public:
  explicit Int8Writer(const ir::Graph& graph) : graph_(graph), out_(graph) {}

  eval::ModuleSpec run() && {
    for (const Node& node : graph_) write(node);
    spec_.functions = kTokensSource.substr(kTokensSource.find("\ndef "));
    spec_.source = out_.finish();
    spec_.computed.push_back(
        {kInt8GraphAttribute,
         {.kind = ir::Expr::Kind::String, .text = ir::print(graph_, ir::Values::Brief)}});
    return std::move(spec_);
  }

 private:
  void write(const Node& node) {
    if (node.is(Op::Constant)) {
      // A layer stores its own quantized weights and bias, in the form that it needs.
      if (!node.type().quantization)
        out_.line("{} = {}", out_.name(&node), store(node, "constant", node.value()));
    } else if (node.type().is_per_token()) {
      quantize_tokens(node);
    } else if (node.is(Op::Linear) && node.input().type().is_per_token()) {
      token_linear(node);
    } else if (node.is(Op::Dequantize)) {
      out_.line("{} = {}", out_.name(&node), dequantized(node.input()));
    } else if (node.is(Op::Quantize)) {
      out_.line("assert bool(aten.isfinite({}).all()), {}", out_.name(&node.input()),
                ir::quote(node.describe() + ": it meets NaN or infinity, which int8 cannot hold"));
      finish(node, quantized(node, out_.name(&node.input())));
    } else if (!node.is_quantized() && (!node.type().quantization || takes_integers(node))) {
      out_.plain(node);
    } else if (const auto call = stock_op(node)) {
      finish(node, *call);
    } else if (node.type().is_float()) {
      out_.line("{} = {}", out_.name(&node), in_float(node));
    } else {
      finish(node, quantized(node, in_float(node)));
    }
  }

  void quantize_tokens(const Node& node) {
    out_.line("{} = round_tokens({})", out_.name(&node), join(out_.operands(node), " - "));
  }

  void token_linear(const Node& node) {
    const Node& weight = *node.operand(1);
    const Tensor sums = math::sum(eval::dequantize(weight.value(), weight.type().quant()), 1);
    const std::string result = out_.name(&node);
    const std::string tokens = out_.name(&node.input());
    out_.line("{0} = rescale_tokens(quantized.linear_dynamic({1}[0], {2}, False), {1}, {3})",
              result, tokens, pack(node, /*bias=*/nullptr),
              store(node, "sums", sums.reshaped({sums.size()})));
    if (node.operand(2)) out_.line("{0} = {0} + {1}", result, out_.name(node.operand(2)));
    if (node.activation() != Activation::None)
      out_.line("{0} = aten.relu{1}({0})", result,
                node.activation() == Activation::Relu ? "" : "6");
  }

  /// The call of PyTorch's quantized op for a node, if it has one.
  std::optional<std::string> stock_op(const Node& node) {
    if (node.type().is_float()) return std::nullopt;
    const std::string_view relu = node.activation() == Activation::None ? "" : "_relu";
    const std::string result = scale_and_zero_point(node);
    const std::string operands = join(out_.operands(node), ", ");
    if (node.is(Op::Conv2d) || node.is(Op::Linear)) {
      return sformat("quantized.{}{}({}, {}, {})", node.def().name, relu, out_.name(&node.input()),
                     pack(node, node.operand(2)), result);
    }
    if (node.is(Op::Add) && !node.has(&attrs::Add::alpha)) {
      return sformat("quantized.add{}({}, {})", relu, operands, result);
    }
    if (node.is(Op::Cat))
      return sformat("quantized.cat([{}], {}, {})", operands, node.get(&attrs::Axis::axis), result);
    return std::nullopt;
  }

  /// PyTorch's ops clamp to 8 bits, so fewer bits and ReLU6 take one more op.
  void finish(const Node& node, const std::string& value) {
    const Quantization& q = node.type().quant();
    const OutputStage stage = output_stage(q, node.activation());
    out_.line("{} = {}", out_.name(&node), value);
    if (stage.high == 255) return;
    const auto real = [&](int32_t level) {
      return ir::float_text(double{q.scale()} * (level - q.zero_point));
    };
    // qnnpack's clamp scrambles a channels-last tensor.
    out_.line("{0} = aten.clamp({0}.contiguous(), {1}, {2})", out_.name(&node), real(stage.low),
              real(stage.high));
  }

  std::string pack(const Node& layer, const Node* bias) {
    const Node& weight = *layer.operand(1);
    const Quantization& q = weight.type().quant();
    const int64_t outputs = weight.type().shape[0];
    const std::string integers = q.scales.size() == 1
                                     ? sformat("aten::_make_per_tensor_quantized_tensor($0, {}, 0)",
                                               ir::float_text(q.scale()))
                                     : "aten::_make_per_channel_quantized_tensor($0, $1, $2, 0)";
    const auto conv = layer.as<attrs::Conv>();
    const std::string geometry =
        layer.is(Op::Linear)
            ? ""
            : sformat(", [{}], [{}], [{}], {}", join(conv.stride, ", "), join(conv.padding, ", "),
                      join(conv.dilation, ", "), conv.groups);
    const std::string name = out_.name(&layer, "packed");
    spec_.computed.push_back(
        {name,
         ir::Expr::parse(
             sformat("quantized::{}_prepack({}, $3{})", layer.def().name, integers, geometry)),
         {weight.value(), Tensor::of({std::ssize(q.scales)}, q.scales).cast(DType::F64),
          Tensor(DType::I64, {outputs}),
          bias ? eval::dequantize(bias->value(), bias->type().quant())
               : Tensor(DType::F32, {outputs})}});
    return "self." + name;
  }

  std::string store(const Node& node, std::string_view role, const Tensor& value) {
    const std::string name = out_.name(&node, role);
    if (!llvm::is_contained(stored_, name)) spec_.state.push_back({name, value});
    stored_.push_back(name);
    return "self." + name;
  }

  std::string dequantized(const Node& value) {
    if (!value.is(Op::Constant)) return sformat("aten.dequantize({})", out_.name(&value));
    const std::vector<float>& scales = value.type().quant().scales;
    Shape by_row(value.type().rank(), 1);
    by_row[0] = std::ssize(scales);
    return sformat("({} * {})", store(value, "integers", value.value()),
                   store(value, "scales", Tensor::of(by_row, scales)));
  }

  static std::string quantized(const Node& node, const std::string& value) {
    return sformat("aten.quantize_per_tensor({}, {}, {})", value, scale_and_zero_point(node),
                   kQUInt8);
  }

  std::string in_float(const Node& node) {
    std::vector<std::string> operands;
    for (const Node* operand : node.operands()) {
      operands.push_back(operand && operand->type().quantization ? dequantized(*operand)
                                                                 : out_.name(operand));
    }
    return ScriptWriter::spell(eval::aten_form(node.spec()), operands);
  }

  const ir::Graph& graph_;
  ScriptWriter out_;
  eval::ModuleSpec spec_{.class_name = "Int8"};
  std::vector<std::string> stored_;
};

}  // namespace

eval::ScriptModule to_int8_module(const ir::Graph& graph) {
  return eval::build_module(Int8Writer(graph).run());
}

}  // namespace qatc::backend
