#include "passes/fixed_number.h"

#include "compiler/eval/evaluator.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

std::optional<Tensor> fixed_scalar(const Node& node) {
  const bool is_fixed = node.is(Op::Constant) ? node.has(&attrs::Constant::value) &&
                                                    !node.get(&attrs::Constant::trainable)
                                              : !node.is(Op::Input) && !node.def().has_effect;
  if (!is_fixed || node.type().rank() != 0) return std::nullopt;
  std::vector<Tensor> operands;
  for (const Node* operand : node.operands()) {
    const std::optional<Tensor> value = operand ? fixed_scalar(*operand) : Tensor();
    if (!value) return std::nullopt;
    operands.push_back(*value);
  }
  return eval::evaluate(node, operands);
}

}  // namespace

std::optional<double> fixed_number(const Node& node) {
  if (const auto size = node.constant_size()) return static_cast<double>(*size);
  const bool is_real = node.type().dtype != DType::C64 && node.type().dtype != DType::Size;
  const std::optional<Tensor> value = is_real ? fixed_scalar(node) : std::nullopt;
  return value ? std::optional(value->cast(DType::F64).values<double>()[0]) : std::nullopt;
}

}  // namespace qatc::passes
