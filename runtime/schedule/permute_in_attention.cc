#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool permute_in_attention(Draft& draft) {
  bool changed = false;
  for (const int32_t index : draft.lone(Op::Permute, 1, /*quantized=*/false)) {
    const Instruction& permute = draft.program()[index];
    const int32_t input = permute.operands[0];
    const Instruction* maker = draft.private_maker(input);
    if (maker != &draft.program()[input] || maker->op != Op::Attention) continue;
    const Ints order = permute.attributes.get(&attrs::Permute::order);
    if (order.empty() || order.back() != std::ssize(order) - 1 || !permute.type.is_float())
      continue;
    draft.append(input, index);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
