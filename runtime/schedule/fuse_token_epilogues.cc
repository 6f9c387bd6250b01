#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool fuse_token_epilogues(Draft& draft) {
  const Program& program = draft.program();
  // The kernel applies one function, and then one add.
  const auto has_room = [&](int32_t value, Op next) {
    const Instruction* head = draft.private_maker(value);
    if (!head || head->op != Op::Linear || head->operands.empty() ||
        head->operands[0] == kNoOperand || !program[head->operands[0]].type.is_per_token()) {
      return false;
    }
    return &program[value] == head || (next == Op::Add && program[value].op == Op::Pointwise);
  };
  bool changed = false;
  for (const int32_t index : draft.lone(Op::Pointwise, 1, /*quantized=*/false)) {
    const Instruction& function = program[index];
    if (!function.type.is_float() || !has_room(function.operands[0], Op::Pointwise)) continue;
    draft.append(function.operands[0], index);
    changed = true;
  }
  for (const int32_t index : draft.lone(Op::Add, 2, /*quantized=*/false)) {
    const Instruction& add = program[index];
    const auto [earlier, later] = std::minmax(add.operands[0], add.operands[1]);
    const bool is_plain = add.attributes.get(&attrs::Add::alpha) == 1 &&
                          add.activation == Activation::None && add.type.is_float() &&
                          program[earlier].type.is_float() && program[later].type.is_float();
    const int32_t value = has_room(later, Op::Add) ? later : earlier;
    if (!is_plain || !has_room(value, Op::Add)) continue;
    draft.append(value, index);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
