#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {
namespace {

bool has_input(const Instruction& instruction) {
  return !instruction.operands.empty() && instruction.operands[0] != kNoOperand;
}

/// The float value whose tokens a chain rounds, if that is all it does.
std::optional<int32_t> rounded_by(const Program& program, const Chain& chain) {
  const Instruction& head = program[chain.head()];
  const Instruction& last = program[chain.result()];
  const bool rounds = last.op == Op::Quantize && last.type.is_per_token() && has_input(head) &&
                      (head.op == Op::Quantize || head.op == Op::Hadamard);
  return rounds && !chain.is_appendix ? std::optional(head.operands[0]) : std::nullopt;
}

bool normalizes_tokens(const Program& program, const Instruction& norm) {
  return norm.op == Op::LayerNorm && has_input(norm) &&
         norm.attributes.get(&attrs::Axis::axis) == program[norm.operands[0]].type.rank() - 1;
}

}  // namespace

bool quantize_in_norm(Draft& draft) {
  const Program& program = draft.program();
  bool changed = false;
  for (int32_t tokens = 0; tokens < std::ssize(program); ++tokens) {
    const Chain* chain = draft.chain_of(tokens);
    const std::optional<int32_t> norm = chain ? rounded_by(program, *chain) : std::nullopt;
    if (!norm || !draft.is_lone(*norm) || !normalizes_tokens(program, program[*norm]) ||
        !draft.chain_of(*norm)->appendix.empty())
      continue;
    draft.is_private(*norm) ? draft.append(*norm, tokens) : draft.make_appendix(*norm, tokens);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
