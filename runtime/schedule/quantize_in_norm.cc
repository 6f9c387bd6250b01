#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool quantize_in_norm(Draft& draft) {
  bool changed = false;
  for (const int32_t index : draft.lone(Op::Quantize, 1, /*quantized=*/false)) {
    const Instruction& quantize = draft.program()[index];
    const int32_t input = quantize.operands[0];
    const Instruction* norm = draft.private_maker(input);
    if (!quantize.type.is_per_token() || norm != &draft.program()[input] ||
        norm->op != Op::LayerNorm || norm->operands.empty() || norm->operands[0] == kNoOperand ||
        norm->attributes.get(&attrs::Axis::axis) !=
            draft.program()[norm->operands[0]].type.rank() - 1) {
      continue;
    }
    draft.append(input, index);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
