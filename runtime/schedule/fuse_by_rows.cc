#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool fuse_by_rows(Draft& draft) {
  bool changed = false;
  for (const Instruction& reader : draft.program()) {
    if (reader.op != Op::Conv2d || reader.operands.empty()) continue;
    const int32_t input = reader.operands[0];
    const Instruction* maker = input == kNoOperand ? nullptr : draft.private_maker(input);
    if (!maker || (maker->op != Op::Conv2d && maker->op != Op::Quantize) ||
        draft.chain_of(input)->may_be_absorbed) {
      continue;
    }
    draft.let_absorb(input);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
