#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {

bool fuse_activations(Draft& draft) {
  bool changed = false;
  for (const Op op : {Op::Pointwise, Op::Relu, Op::Relu6}) {
    for (const int32_t activation : draft.lone(op, 1)) {
      const int32_t input = draft.program()[activation].operands[0];
      if (!draft.takes_post_op(input)) continue;
      draft.append(input, activation);
      changed = true;
    }
  }
  return changed;
}

}  // namespace qatc::runtime
