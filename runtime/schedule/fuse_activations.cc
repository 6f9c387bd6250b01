#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool fuse_activations(Draft& draft) {
  bool changed = false;
  for (const ops::OpDef& function : ops::op_table()) {
    if (function.arity != 1) continue;
    for (const int32_t activation : draft.lone(function.op, 1)) {
      const int32_t input = draft.program()[activation].operands[0];
      if (!draft.takes_post_op(input)) continue;
      draft.append(input, activation);
      changed = true;
    }
  }
  return changed;
}

}  // namespace qatc::runtime
