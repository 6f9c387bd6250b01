#include "compiler/eval/macs.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace qatc::eval {

int64_t count_macs(const ir::Expr& call, std::span<const Shape> operands, const Shape& result) {
  if (call.text == "item") return count_macs(call.items.at(0), operands, result);
  if (operands.size() < 2 || operands[0].empty() || operands[1].empty()) return 0;
  const llvm::StringRef name = llvm::StringRef(call.function()).rsplit("::").second;
  const auto is = [&](std::initializer_list<llvm::StringRef> names) {
    return llvm::is_contained(names, name);
  };
  const auto but_last = [](const Shape& s) {
    return element_count(std::span(s).first(s.size() - 1));
  };
  const Shape& input = operands[0];
  const Shape& other = operands[1];

  if (name.contains("conv") && other.size() > 2) {
    const bool transposed = name.contains("transpose") ||
                            (call.items.size() > 6 && call.items[6].kind == ir::Expr::Kind::Bool &&
                             call.items[6].integer != 0);
    return element_count(transposed ? input : result) * element_count(std::span(other).subspan(1));
  }
  if (is({"linear", "matmul", "mm", "bmm", "mv"})) return element_count(result) * input.back();
  if (is({"addmm", "baddbmm"})) return element_count(result) * other.back();
  if (name == "scaled_dot_product_attention" && other.size() > 1) {
    return (element_count(input) + element_count(result)) * other[other.size() - 2];
  }
  if (name ==
      "einsum") {  // Exact for a batched product whose summed axis is the first operand's last.
    return element_count(result) * input.back();
  }
  // Each step or token meets every weight matrix once.
  const bool is_attention = is({"_native_multi_head_attention", "_transformer_encoder_layer_fwd"});
  if (!is_attention && !is({"lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"}))
    return 0;
  int64_t each = is_attention && input.size() == 3 ? 2 * input[1] * input[2] : 0;
  for (const Shape& weight : operands.subspan(1))
    each += weight.size() == 2 ? element_count(weight) : 0;
  return but_last(input) * each;
}

}  // namespace qatc::eval
