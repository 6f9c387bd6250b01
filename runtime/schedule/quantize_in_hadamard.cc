#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool quantize_in_hadamard(Draft& draft) {
  bool changed = false;
  for (const int32_t index : draft.lone(Op::Quantize, 1, /*quantized=*/false)) {
    const Instruction& quantize = draft.program()[index];
    const Instruction* maker = draft.private_maker(quantize.operands[0]);
    if (!quantize.type.is_per_token() || !maker || maker->op != Op::Hadamard) continue;
    draft.append(quantize.operands[0], index);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
