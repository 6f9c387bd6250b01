#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {
namespace {

size_t arity(const Instruction& instruction) { return ops::definition(instruction.op).arity; }

bool takes_float_post_op(const Draft& draft, int32_t value) {
  const Instruction* head = draft.private_maker(value);
  return head && draft.program()[value].type.is_float() &&
         (head->op == Op::Dequantize || head->op == Op::Affine || arity(*head) > 0);
}

/// Whether it is one number, or one for each place along one axis that `shape` is known to have.
bool is_constant_within(const Instruction& operand, const Shape& shape) {
  const Shape& own = operand.type.shape;
  const auto fits = [](int64_t extent, int64_t other) { return extent == 1 || extent == other; };
  return operand.op == Op::Constant && operand.type.is_float() && own.size() <= shape.size() &&
         std::ranges::count(own, 1) + 1 >= std::ssize(own) &&
         std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits);
}

/// Its quantize has a kernel that also interleaves the three planes.
bool is_rgb(const Type& type) { return type.rank() == 4 && type.shape[1] == 3; }

bool can_be_float_post_op(const Program& program, const Instruction& next) {
  const auto& operands = next.operands;
  if (next.quantized || operands.size() != std::max<size_t>(arity(next), 1) ||
      std::ranges::count(operands, kNoOperand) > 0) {
    return false;
  }
  if (next.op == Op::Quantize) return next.type.is_quantized_activation() && !is_rgb(next.type);
  if (!next.type.is_float()) return false;
  if (arity(next) < 2) return arity(next) == 1;
  return is_constant_within(program[operands[1]], program[operands[0]].type.shape);
}

}  // namespace

bool fuse_float_elementwise(Draft& draft) {
  const Program& program = draft.program();
  bool changed = false;
  // In the program's order, so that no op starts a chain where it could go on with one.
  for (int32_t index = 0; index < std::ssize(program); ++index) {
    const Instruction& next = program[index];
    if (!draft.is_lone(index) || !can_be_float_post_op(program, next) ||
        !takes_float_post_op(draft, next.operands[0])) {
      continue;
    }
    draft.append(next.operands[0], index);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
