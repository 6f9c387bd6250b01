#include "runtime/schedule/draft.h"

#include <utility>

namespace qatc::runtime {

Draft::Draft(const Program& program) : program_(program), uses_(program.size()) {
  for (int32_t index = 0; const Instruction& instruction : program) {
    chains_.push_back({{index++}});
    for (const int32_t operand : instruction.operands) {
      if (operand != kNoOperand) ++uses_[operand];
    }
  }
}

std::vector<int32_t> Draft::lone(Op op, size_t operands, bool quantized) const {
  std::vector<int32_t> found;
  for (int32_t index = 0; index < std::ssize(program_); ++index) {
    const Instruction& instruction = program_[index];
    if (is_lone(index) && instruction.op == op && instruction.quantized == quantized &&
        instruction.operands.size() >= operands &&
        std::ranges::count(std::span(instruction.operands).first(operands), kNoOperand) == 0) {
      found.push_back(index);
    }
  }
  return found;
}

bool Draft::is_private(int32_t value) const {
  return uses_[value] == 1 && chain_of(value) && !chains_[value].part;
}

const Instruction* Draft::private_maker(int32_t value) const {
  return is_private(value) ? &program_[chains_[value].head()] : nullptr;
}

bool Draft::takes_post_op(int32_t value) const {
  const Instruction* head = private_maker(value);
  return head && ops::definition(head->op).rule == ops::QuantRule::Weighted && head->quantized &&
         head->type.is_quantized_activation();
}

void Draft::append(int32_t value, int32_t later) {
  const Chain post_ops = std::exchange(chains_[later], std::exchange(chains_[value], {}));
  std::ranges::copy(post_ops.instructions, std::back_inserter(chains_[later].instructions));
}

void Draft::make_appendix(int32_t value, int32_t later) {
  chains_[value].appendix = chains_[later].instructions;
  chains_[later].is_appendix = true;
}

}  // namespace qatc::runtime
