#include "compiler/eval/evaluator.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/aten.h"
#include "compiler/eval/aten_form.h"
#include "compiler/eval/integer_ops.h"
#include "compiler/eval/token_ops.h"
#include "compiler/ir/rounding.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/geometry.h"

namespace qatc::eval {
namespace {

using ir::Op;

Tensor fake_quantize(const ir::Node& marker, const Tensor& input) {
  return ir::range_of(marker) ? round_to(input, ir::quantization_of(marker)) : input;
}

}  // namespace

Tensor evaluate(const ir::Node& node, std::span<const Tensor> operands) {
  if (node.is(Op::Constant)) return node.value();
  return at_place(node.describe(), [&] {
    if (node.is_quantized()) return evaluate_quantized(node, operands);
    switch (node.op()) {
      case Op::Quantize:
        if (node.type().is_per_token())
          return node.operand(1) ? centred_tokens(operands[0], operands[1]) : operands[0];
        return quantize(operands[0], node.type().quant());
      case Op::Dequantize:
        if (const Type& type = node.input().type(); type.is_per_token())
          return Tokens::of(operands[0], type.quantization.value().bits).dequantized();
        return dequantize(operands[0], node.input().type().quant());
      case Op::FakeQuant:
        return fake_quantize(node, operands[0]);
      case Op::SizeCheck:
        check_size(operands[0].values<int64_t>()[0], node.get(&attrs::Size::value));
        return operands[0];
      default:
        break;
    }
    std::vector<Tensor> values(operands.begin(), operands.end());
    if (!node.type().quantization)
      return call_aten(aten_form(node.spec()), values).cast(node.type().dtype);
    // The op only moves the elements, and they come back from float as they were.
    values[0] = dequantize(values[0], node.type().quant());
    return quantize(call_aten(aten_form(node.spec()), values), node.type().quant());
  });
}

std::vector<Tensor> evaluate(const ir::Graph& graph, std::span<const Tensor> inputs,
                             const Visitor& visit) {
  return Interpreter(graph, inputs).run_to(graph.output(), visit);
}

Interpreter::Interpreter(const ir::Graph& graph, std::span<const Tensor> inputs, Markers markers)
    : next_(&*graph.begin()), markers_(markers) {
  if (graph.inputs().size() != inputs.size()) {
    fail("the model takes {} inputs, not {}", graph.inputs().size(), inputs.size());
  }
  for (const auto& [node, value] : llvm::zip_equal(graph.inputs(), inputs))
    live_[node] = {value, node->users().size()};
}

std::vector<Tensor> Interpreter::run_to(const ir::Node& stop, const Visitor& visit) {
  for (; next_ != &stop; next_ = &*std::next(next_->getIterator())) {
    const ir::Node& node = *next_;
    Tensor value = compute(node);
    const DType held = node.type().is_per_token() ? DType::F32 : node.type().dtype;
    if (value.dtype() != held || !node.type().admits(value.shape())) {
      fail("{} is {}{}, not {}", node.describe(), name_of(value.dtype()), to_string(value.shape()),
           to_string(node.type()));
    }
    if (visit) visit(node, value);
    for (const ir::Node* operand : node.operands()) {
      if (const auto found = live_.find(operand); found != live_.end() && --found->second.uses == 0)
        live_.erase(found);
    }
    if (!node.is(Op::Constant)) live_[&node] = {std::move(value), node.users().size()};
  }
  return operands_of(stop);
}

const Tensor* Interpreter::value_of(const ir::Node& node) const {
  const auto found = live_.find(&node);
  return found == live_.end() ? nullptr : &found->second.value;
}

int64_t Interpreter::bytes() const {
  int64_t total = 0;
  for (const auto& entry : live_) total += entry.second.value.bytes();
  return total;
}

std::vector<Tensor> Interpreter::operands_of(const ir::Node& node) const {
  std::vector<Tensor> values(node.operands().size());
  for (auto [value, operand] : llvm::zip_equal(values, node.operands())) {
    if (operand) value = operand->is(Op::Constant) ? operand->value() : live_.at(operand).value;
  }
  return values;
}

Tensor Interpreter::compute(const ir::Node& node) {
  if (node.is(Op::Input)) return live_.at(&node).value;
  std::vector<Tensor> operands = operands_of(node);
  if (ir::rounds_tokens(node) && markers_ == Markers::On) {
    for (const auto& [index, operand] : llvm::enumerate(operands))
      operand = round_operand(node, index, operand);
  }
  return node.is(Op::FakeQuant) && markers_ == Markers::Off ? operands[0]
                                                            : evaluate(node, operands);
}

}  // namespace qatc::eval
