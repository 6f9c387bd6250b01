#include "compiler/eval/recurrent.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/token_ops.h"
#include "runtime/kernels/functions.h"

namespace qatc::eval {
namespace {

using enum attrs::Recurrent::Operand;
using ops::Cell;
using runtime::formula::sigmoid;
using runtime::formula::tanh;

/// Equations (21) and (22) for one unit, given its sums for each gate. `state` is its cell state in
/// an LSTM, and its hidden state in a GRU.
float unit_output(Cell cell, runtime::Strided<float> x, runtime::Strided<float> h, float& state) {
  if (cell == Cell::Lstm) {
    state = sigmoid(x[1] + h[1]) * state + sigmoid(x[0] + h[0]) * tanh(x[2] + h[2]);
    return sigmoid(x[3] + h[3]) * tanh(state);
  }
  if (cell == Cell::Gru) {
    const float candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
    return state = candidate + sigmoid(x[1] + h[1]) * (state - candidate);
  }
  return cell == Cell::RnnTanh ? tanh(x[0] + h[0])
                               : interval_of(Activation::Relu).clamp(x[0] + h[0]);
}

}  // namespace

Tensor evaluate_recurrent(const ir::Node& node, std::span<const Tensor> operands) {
  const auto recurrent = node.as<attrs::Recurrent>();
  std::vector<const Shape*> shapes;
  for (size_t i = 0; i < operands.size(); ++i)
    shapes.push_back(node.operand(i) ? &operands[i].shape() : nullptr);
  const auto [steps, batch, inputs, units, outputs] = recurrent.extents(shapes);
  const auto times = [&](const Tensor& rows, size_t weight, std::optional<size_t> bias) {
    return token_product(Tokens::of(rows, 8), operands[weight],
                         node.operand(weight)->type().quant(),
                         bias && node.operand(*bias) ? &operands[*bias] : nullptr);
  };

  const bool is_lstm = recurrent.cell == Cell::Lstm;
  const Tensor state = operands[is_lstm ? kCellState : kHiddenState].clone();
  Tensor hidden = operands[kHiddenState];
  std::vector<float> result;
  const auto append = [&](const Tensor& part) { llvm::append_range(result, part.values<float>()); };
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor x = times(operands[kInput].rows(step, step + 1), kInputWeight, kInputBias);
    const Tensor h = times(hidden, kHiddenWeight, kHiddenBias);
    hidden = Tensor(DType::F32, {1, batch, units});
    for (int64_t i = 0; i < batch * units; ++i) {
      const int64_t first = i / units * x.shape().back() + i % units;
      hidden.values<float>()[i] =
          unit_output(recurrent.cell, {&x.values<float>()[first], units},
                      {&h.values<float>()[first], units}, state.values<float>()[i]);
    }
    if (node.operand(kProjection)) hidden = times(hidden, kProjection, std::nullopt);
    append(hidden);
  }
  append(hidden);
  if (is_lstm) append(state);
  return Tensor::of({std::ssize(result)}, result);
}

}  // namespace qatc::eval
