#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool fuse_residual_adds(Draft& draft) {
  const Program& program = draft.program();
  const auto can_take_it = [&](int32_t value) {
    // A kernel reads one residual.
    const auto is_add = [&](int32_t index) { return program[index].op == Op::Add; };
    return draft.takes_post_op(value) &&
           std::ranges::none_of(draft.chain_of(value)->instructions, is_add);
  };
  bool changed = false;
  for (const int32_t add : draft.lone(Op::Add, 2)) {
    const auto [earlier, later] = std::minmax(program[add].operands[0], program[add].operands[1]);
    const int32_t value = can_take_it(later) ? later : earlier;
    if (!can_take_it(value)) continue;
    draft.append(value, add);
    changed = true;
  }
  return changed;
}

}  // namespace qatc::runtime
