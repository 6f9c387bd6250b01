#include "compiler/eval/evaluator.h"

#include <llvm/ADT/DenseMap.h>

#include "compiler/eval/aten.h"
#include "compiler/eval/aten_form.h"
#include "compiler/eval/integer_ops.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/geometry.h"

namespace qatc::eval {
namespace {

using ir::Op;

Tensor fake_quantize(const ir::Node& node, const Tensor& input, const Tensor& range) {
  if (range.shape() != Shape{2} || range.dtype() != DType::F32) fail("its range is not two floats");
  const Interval seen{range.values<float>()[0], range.values<float>()[1]};
  if (!(seen.low <= seen.high)) return input;  // It has seen no data yet.
  const Quantization q = choose_quantization(seen, static_cast<int32_t>(node.get<int64_t>("bits")));
  return dequantize(quantize(input, q), q);
}

}  // namespace

Tensor evaluate(const ir::Node& node, std::span<const Tensor> operands) {
  if (node.is(Op::Constant)) return node.value();
  return at_place(node.describe(), [&] {
    if (node.is_quantized()) return evaluate_quantized(node, operands);
    switch (node.op()) {
      case Op::Quantize:
        return quantize(operands[0], node.type().quant());
      case Op::Dequantize:
        return dequantize(operands[0], node.input().type().quant());
      case Op::FakeQuant:
        return fake_quantize(node, operands[0], operands[1]);
      case Op::SizeCheck:
        check_size(operands[0].values<int64_t>()[0], node.get<int64_t>("value"));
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
  if (graph.inputs().size() != inputs.size()) {
    fail("the model takes {} inputs, not {}", graph.inputs().size(), inputs.size());
  }
  struct Live {
    Tensor value;
    size_t uses;
  };
  llvm::DenseMap<const ir::Node*, Live> live;
  std::vector<Tensor> operands;
  auto input = inputs.begin();
  for (const ir::Node& node : graph) {
    operands.clear();
    for (const ir::Node* operand : node.operands()) {
      operands.push_back(operand ? live[operand].value : Tensor());
      if (operand && --live[operand].uses == 0) live.erase(operand);
    }
    if (node.is(Op::Output)) break;
    Tensor value = node.is(Op::Input) ? *input++ : evaluate(node, operands);
    if (value.dtype() != node.type().dtype || !node.type().admits(value.shape())) {
      fail("{} is {}{}, not {}", node.describe(), name_of(value.dtype()), to_string(value.shape()),
           to_string(node.type()));
    }
    if (visit) visit(node, value);
    live[&node] = {std::move(value), node.users().size()};
  }
  return operands;
}

}  // namespace qatc::eval
