#include "compiler/backend/onnx.h"

#include <llvm/ADT/DenseMap.h>

#include "compiler/backend/onnx_forms.h"
#include "compiler/backend/onnx_recurrent.h"
#include "compiler/backend/onnx_shapes.h"
#include "compiler/eval/integer_ops.h"
#include "compiler/eval/math.h"
#include "compiler/ir/specialize.h"
#include "compiler/support/log.h"
#include "runtime/base/arithmetic.h"
#include "runtime/format/program.h"

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;
using Value = OnnxWriter::Value;
using Values = OnnxWriter::Values;

/// Whether symmetric activations were asked for, and no rule has made an exception.
bool is_symmetric(const ir::Graph& graph) {
  const auto is_asked = [](const Node& node) { return node.get(&attrs::Symmetry::symmetric); };
  const auto is_off_centre = [](const Node& node) {
    return node.type().is_per_token() ||
           (node.type().is_quantized_activation() &&
            node.type().quant().zero_point != 1 << (node.type().quant().bits - 1));
  };
  if (llvm::none_of(graph, is_asked)) return false;
  const auto exception = llvm::find_if(graph, is_off_centre);
  if (exception == graph.end()) return true;
  log_warning(
      sformat("{} is not symmetric, so the ONNX file has uint8 activations, which TensorRT "
              "does not take",
              exception->describe()));
  return false;
}

/// TensorRT makes one kernel of a layer, a residual add and a function only if nothing rounds
/// between them. Of an add's operands, the residual must stay rounded.
bool leads_into_fusion(const Node& layer) {
  const auto is_candidate = [](const Node& node) {
    return (node.is(Op::Conv2d) || node.is(Op::Linear)) && node.type().is_quantized_activation() &&
           node.type().quant().bits == 8 && node.users().size() == 1;
  };
  if (!is_candidate(layer)) return false;
  const Node& user = *layer.users()[0];
  if (user.is(Op::Pointwise)) return user.has(&attrs::Pointwise::function);
  return user.is(Op::Add) && (&user.input() == &layer || !is_candidate(user.input()));
}

/// The QDQ around each node's float form. The signed form has int8 activations around a zero point
/// of 0 and a float bias, and none but a DequantizeLinear reads its integers.
class Exporter {
 public:
  Exporter(const ir::Graph& graph, bool is_signed) : graph_(graph), is_signed_(is_signed) {}

  std::string run() && {
    for (const Node& node : graph_) {
      out_.scope = node.source().module();
      if (node.is(Op::Output)) {
        write_outputs(node);
      } else if (!node.is(Op::Constant)) {
        const Value value = write(node);
        values_[&node] = value;
      }
    }
    if (missing_.empty()) return out_.serialize();
    const size_t count = missing_.size();
    missing_.resize(std::min<size_t>(count, 10));
    fail(
        "ONNX has no form of {} of the model's ops. Write a .qatc file, or cut them off with "
        "--outputs:\n  {}",
        count, join(missing_, "\n  "));
  }

 private:
  Value write(const Node& node) {
    if (node.is(Op::Input))
      return out_.input(node.get(&attrs::Input::name), node.type(),
                        node.get(&attrs::Input::sample_axis));
    if (node.is(Op::SizeCheck)) return write_check(node);
    if (node.is(Op::Embedding)) return embedding(node);
    if (node.type().is_per_token()) return quantize_tokens(node);
    if (node.is(Op::Linear))
      return node.input().type().is_per_token() ? token_linear(node) : linear(node);
    if (node.is(Op::Recurrent)) return recurrent(node);
    if (node.is(Op::SizeOf)) return *onnx_form(node, {for_shape(node.input())}, out_);
    if (node.is(Op::Pointwise) && !node.has(&attrs::Pointwise::function)) return look_up(node);
    const std::optional<Value> result = onnx_form(node, reals(node), out_);
    if (!result) missing_.push_back(node.describe());
    return finish(node, result.value_or(""));
  }

  /// ONNX cannot assert. So the checks that fail are counted, and each output is reshaped to its
  /// own shape plus that count, which a runtime refuses unless the count is 0.
  Value write_check(const Node& node) {
    const Value size = stored(node.input());
    const Value holds = out_.op("Equal", {size, out_.integers({node.get(&attrs::Size::value)})});
    const Value fails = out_.cast(out_.op("Not", {holds}), DType::I64);
    failed_checks_ = failed_checks_.empty() ? fails : out_.op("Add", {failed_checks_, fails});
    return size;
  }

  void write_outputs(const Node& output) {
    const auto names = runtime::output_names(output.attributes(), output.operands().size());
    for (const auto [name, node] : llvm::zip(names, output.operands())) {
      Value value = real(*node);
      if (!failed_checks_.empty())
        value = out_.op("Reshape",
                        {value, out_.op("Add", {out_.op("Shape", {value}), failed_checks_})});
      out_.output(name, value, node->type());
    }
  }

  /// A constant is written when it is first needed.
  Value stored(const Node& node) {
    Value& value = values_[&node];
    if (value.empty() && node.is(Op::Constant)) value = out_.constant(node.value());
    return value;
  }

  Values with_quantization(const Value& value, const Type& type) {
    const Quantization& q = type.quant();
    const Tensor scales = Tensor::of({std::ssize(q.scales)}, q.scales);
    const Tensor zero_points(DType::I32, scales.shape());
    if (!is_signed_) std::ranges::fill(zero_points.values<int32_t>(), q.zero_point);
    const auto store = [&](const Tensor& terms) {
      return out_.constant(terms.size() == 1 ? terms.reshaped({}) : terms);
    };
    return {value, store(scales), store(zero_points.cast(is_signed_ ? DType::I8 : type.dtype))};
  }

  Value quantized(const Value& value, const Type& type) {
    return type.quantization ? out_.op("QuantizeLinear", with_quantization(value, type)) : value;
  }

  Value dequantized(const Value& value, const Type& type) {
    return type.quantization
               ? out_.op("DequantizeLinear", with_quantization(value, type), {{"axis", int64_t{0}}})
               : value;
  }

  /// The type in which the file holds a node's value.
  Type held_as(const Node& node) const {
    return is_signed_ && leads_into_fusion(node) ? Type{DType::F32, node.type().shape}
                                                 : node.type();
  }

  Value real(const Node& node) {
    const Type& type = node.type();
    if (!is_signed_ || !node.is(Op::Constant) || !type.quantization || type.dtype == DType::I8)
      return dequantized(stored(node), held_as(node));
    return out_.constant(eval::dequantize(node.value(), type.quant()));
  }

  Value for_shape(const Node& node) { return is_signed_ ? real(node) : stored(node); }

  Values reals(const Node& node) {
    Values values;
    for (const Node* operand : node.operands()) values.push_back(operand ? real(*operand) : "");
    return values;
  }

  /// The activation, and the rounding. QuantizeLinear clamps to 8 bits, so fewer take a Clip.
  Value finish(const Node& node, Value value) {
    const std::optional<Quantization>& q = node.type().quantization;
    Interval bounds = interval_of(node.activation());
    if (q && q->bits < 8) {
      bounds.high =
          std::min(bounds.high, centred(output_stage(*q).high, q->zero_point) * q->scale());
      if (is_signed_) bounds.low = std::max(bounds.low, centred(0, q->zero_point) * q->scale());
    }
    if (std::isfinite(bounds.high)) {
      value = out_.op("Clip",
                      {value, out_.real(std::max(bounds.low, std::numeric_limits<float>::lowest())),
                       out_.real(bounds.high)});
    } else if (bounds.low == 0) {
      value = out_.op("Relu", {value});
    }
    return quantized(value, held_as(node));
  }

  /// Several functions in a row, which are one table.
  Value look_up(const Node& node) {
    const Tensor& table = node.get(&attrs::Pointwise::table);
    if (!is_signed_)
      return out_.op("Gather", {out_.constant(table), out_.cast(stored(node.input()), DType::I32)});
    const Quantization& from = node.input().type().quant();
    const Value steps =
        out_.op("Round", {out_.op("Div", {real(node.input()), out_.real(from.scale())})});
    const Value places = out_.cast(out_.op("Add", {steps, out_.real(from.zero_point)}), DType::I32);
    return finish(
        node,
        out_.op("Gather", {out_.constant(eval::dequantize(table, node.type().quant())), places}));
  }

  /// ONNX's recurrent ops are float. Their weights are int8 in the file, and not behind a
  /// DequantizeLinear, which runtimes would repeat at each run instead of folding it. The signed
  /// form does have one, since TensorRT lets nothing else read int8.
  Value recurrent(const Node& node) {
    if (is_signed_) return onnx_recurrent(node, reals(node), out_);
    Values operands;
    for (const Node* operand : node.operands()) {
      Value& value = operands.emplace_back(operand ? stored(*operand) : "");
      if (!operand || !operand->type().quantization) continue;
      const std::vector<float>& scales = operand->type().quant().scales;
      value = out_.op("Mul", {out_.cast(value, DType::F32),
                              out_.constant(Tensor::of({std::ssize(scales), 1}, scales))});
    }
    return onnx_recurrent(node, std::move(operands), out_);
  }

  /// Gemm, which has the bias, takes matrices alone.
  Value linear(const Node& node) {
    const Node& input = node.input();
    const int64_t rank = input.type().rank();
    Values operands = reals(node);
    if (rank == 2) return finish(node, out_.op("Gemm", operands, {{"transB", int64_t{1}}}));
    const Shape& weight = node.operand(1)->type().shape;
    operands[0] =
        moved(input.type(), out_.op("Reshape", {operands[0], out_.integers({-1, weight[1]})}));
    const Value rows = dequantized(
        finish(node, out_.op("Gemm", operands, {{"transB", int64_t{1}}})), held_as(node));
    const Value leading = out_.op("Shape", {for_shape(input)}, {{"end", rank - 1}});
    const Value result = out_.op(
        "Reshape",
        {rows, out_.op("Concat", {leading, out_.integers({weight[0]})}, {{"axis", int64_t{0}}})});
    return quantized(result, held_as(node));
  }

  /// ONNX's own dynamic quantization has one scale for the tensor, so equation (2) is spelled out.
  Value quantize_tokens(const Node& node) {
    const Value x = node.operand(1) ? out_.op("Sub", reals(node)) : real(node.input());
    const Value zero = out_.real(0);
    const Value top = out_.real((1 << node.type().quantization.value().bits) - 1);
    const Value low = out_.op("Min", {out_.op("ReduceMin", {x, out_.integers({-1})}), zero});
    const Value high = out_.op("Max", {out_.op("ReduceMax", {x, out_.integers({-1})}), zero});
    const Value scale =
        out_.op("Max", {out_.op("Div", {out_.op("Sub", {high, low}), top}), out_.real(kMinScale)});
    const auto in_steps = [&](const Value& value) {
      return out_.op("Round", {out_.op("Div", {value, scale})});
    };
    const Value zero_point = in_steps(out_.op("Neg", {low}));
    token_scales_[&node] = {scale, out_.cast(zero_point, DType::I32)};
    return out_.cast(out_.op("Clip", {out_.op("Add", {in_steps(x), zero_point}), zero, top}),
                     DType::U8);
  }

  /// Equation (16).
  Value token_linear(const Node& node) {
    const auto [scale, zero_point] = token_scales_.at(&node.input());
    const Node& weight = *node.operand(1);
    const std::vector<float>& scales = weight.type().quant().scales;
    const Tensor weight_sums =
        math::sum(weight.value(), 1, DType::I32).dense().reshaped({weight.type().shape[0]});
    Value y =
        out_.op("MatMulInteger", {stored(node.input()), out_.op("Transpose", {stored(weight)})});
    y = out_.cast(out_.op("Sub", {y, out_.op("Mul", {zero_point, out_.constant(weight_sums)})}),
                  DType::F32);
    y = out_.op(
        "Mul",
        {out_.op("Mul", {y, out_.constant(Tensor::of({std::ssize(scales)}, scales))}), scale});
    return finish(node, node.operand(2) ? out_.op("Add", {y, real(*node.operand(2))}) : y);
  }

  /// Says that `value`, which has only been moved, is still on the steps of `type`.
  Value moved(const Type& type, const Value& value) {
    return dequantized(quantized(value, type), type);
  }

  /// But for the signed form, only the rows that are picked are dequantized.
  Value embedding(const Node& node) {
    const Node& table = *node.operand(1);
    if (is_signed_) return out_.op("Gather", {real(table), stored(node.input())});
    Value rows = out_.op("Gather", {stored(table), stored(node.input())});
    if (!node.is_quantized()) return rows;
    const std::vector<float>& scales = table.type().quant().scales;
    const Value scale =
        scales.size() == 1
            ? out_.real(scales[0])
            : out_.op("Gather", {out_.constant(Tensor::of({std::ssize(scales), 1}, scales)),
                                 stored(node.input())});
    return out_.op("Mul", {out_.cast(rows, DType::F32), scale});
  }

  const ir::Graph& graph_;
  bool is_signed_;
  OnnxWriter out_;
  llvm::DenseMap<const Node*, Value> values_;
  llvm::DenseMap<const Node*, std::pair<Value, Value>> token_scales_;  // And zero points.
  std::vector<std::string> missing_;
  Value failed_checks_;
};

}  // namespace

std::string to_onnx(const ir::Graph& graph, bool dynamic_size) {
  const bool is_recurrent =
      llvm::any_of(graph, [](const Node& node) { return node.is(Op::Recurrent); });
  const std::vector<Shape> shapes = onnx_input_shapes(graph, dynamic_size || is_recurrent);
  const auto has_floats = [](const Node* input) { return input->type().is_float(); };
  if (dynamic_size && llvm::any_of(graph.inputs(), has_floats) &&
      shapes == onnx_input_shapes(graph, false))
    log_warning("the model takes its example's size alone, so only its batch can be dynamic");
  const ir::Graph sized = ir::specialized(graph, shapes);
  return Exporter(sized, is_symmetric(graph)).run();
}

}  // namespace qatc::backend
