#include "compiler/backend/onnx_recurrent.h"

#include <llvm/ADT/Sequence.h>

namespace qatc::backend {
namespace {

using enum attrs::Recurrent::Operand;
using ops::Cell;
using Value = OnnxWriter::Value;
using Values = OnnxWriter::Values;

Value joined(const Values& parts, int64_t axis, OnnxWriter& out) {
  return out.op("Concat", parts, {{"axis", axis}});
}

/// The rows of PyTorch's weights in the order of ONNX's gates.
Ints gate_order(Cell cell, int64_t units) {
  const Ints gates =
      cell == Cell::Lstm ? Ints{0, 3, 1, 2} : (cell == Cell::Gru ? Ints{1, 0, 2} : Ints{0});
  Ints rows;
  for (const int64_t gate : gates)
    llvm::append_range(rows, llvm::seq(gate * units, (gate + 1) * units));
  return rows;
}

/// ONNX's LSTM has no projection. So it carries the units from before that, and has the projection
/// in its hidden weights. The first hidden state is no projection of anything: it becomes a part of
/// the input, which is zeros after the first step.
void absorb_projection(Values& in, OnnxWriter& out) {
  const Value later_steps =
      out.op("Sub", {out.op("Shape", {in[kInput]}, {{"end", int64_t{1}}}), out.integers({1})});
  const Value amounts =
      joined({out.integers({0, 0, 0}), later_steps, out.integers({0, 0})}, 0, out);
  in[kInput] = joined({in[kInput], out.op("Pad", {in[kHiddenState], amounts})}, 2, out);
  in[kInputWeight] = joined({in[kInputWeight], in[kHiddenWeight]}, 1, out);
  in[kHiddenWeight] = out.op("MatMul", {in[kHiddenWeight], in[kProjection]});
  in[kHiddenState] = "";
}

}  // namespace

Value onnx_recurrent(const ir::Node& node, Values operands, OnnxWriter& out) {
  Values& in = operands;
  in.resize(kProjection + 1);
  if (node.operand(kProjection)) absorb_projection(in, out);
  const Cell cell = node.get(&attrs::Recurrent::cell);
  const int64_t units = node.operand(kInputWeight)->type().shape[0] / ops::gates_of(cell);
  const Value order = out.integers(gate_order(cell, units));
  const auto by_gate = [&](size_t operand) {
    return out.op("Unsqueeze", {out.op("Gather", {in[operand], order}), out.integers({0})});
  };

  Values inputs = {
      in[kInput],
      by_gate(kInputWeight),
      by_gate(kHiddenWeight),
      node.operand(kInputBias) ? joined({by_gate(kInputBias), by_gate(kHiddenBias)}, 1, out) : "",
      /*sequence_lens=*/"",
      in[kHiddenState]};
  Attributes how = {{"hidden_size", units}};
  if (cell == Cell::Lstm) inputs.push_back(in[kCellState]);
  if (cell == Cell::Gru) how.set("linear_before_reset", int64_t{1});
  Values results = {
      out.op(cell == Cell::Lstm ? "LSTM" : (cell == Cell::Gru ? "GRU" : "RNN"), inputs, how)};
  if (cell == Cell::RnnRelu) out.set_texts("activations", {"Relu"});
  results.push_back(out.next_result());
  if (cell == Cell::Lstm) results.push_back(out.next_result());

  for (size_t i = 0; Value& result : results) {
    if (i++ < 2 && node.operand(kProjection))
      result = out.op("MatMul", {result, out.op("Transpose", {in[kProjection]})});
    result = out.op("Reshape", {result, out.integers({-1})});
  }
  return joined(results, 0, out);
}

}  // namespace qatc::backend
