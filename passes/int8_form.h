#pragma once

#include "compiler/rewrite/matcher.h"

namespace qatc::passes {

/// A quantize whose scale is fixed.
inline rewrite::Matcher static_quantize() {
  return rewrite::op(ir::Op::Quantize).where([](const ir::Node& node) {
    return node.type().is_quantized_activation();
  });
}

/// Whether the first operand is dequantized tokens.
inline bool reads_tokens(const ir::Node& node) {
  return node.input().is(ir::Op::Dequantize) && node.input().input().type().is_per_token();
}

/// A float op whose activations, weights and integer bias all come from a dequantize.
inline rewrite::Matcher on_dequantized_operands() {
  const auto has_int8_form = [](const ir::OpDef& def) {
    return def.has_quantized_form() && def.rule != ir::QuantRule::Internal;
  };
  return rewrite::op_where(has_int8_form).where([](const ir::Node& node) {
    return llvm::all_of(llvm::enumerate(node.operands()), [&](const auto& operand) {
      const ir::Role role = node.def().operand(operand.index()).role;
      return !operand.value() || operand.value()->is(ir::Op::Dequantize) ||
             role == ir::Role::Parameter || role == ir::Role::Index || role == ir::Role::Size ||
             (role == ir::Role::Bias && reads_tokens(node));
    });
  });
}

/// The quantized form of such an op, which reads the integers and gives `result`.
inline ir::NodeSpec int8_form(const ir::Node& node, const Type& result) {
  ir::NodeSpec spec = node.spec();
  for (ir::Node*& operand : spec.operands) {
    if (operand && operand->is(ir::Op::Dequantize)) operand = &operand->input();
  }
  spec.quantized = true;
  spec.type = result;
  return spec;
}

}  // namespace qatc::passes
