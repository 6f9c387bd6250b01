#pragma once

#include "compiler/rewrite/rewriter.h"

namespace qatc::passes {

/// The conv or linear that `op`, which works on each index of axis 1, can be folded into; or null.
inline ir::Node* bare_layer_before(const ir::Node& op, rewrite::Rewriter& rewriter) {
  ir::Node& layer = op.input();
  if (!layer.def().with_batch_norm || layer.is_quantized() ||
      layer.activation() != Activation::None)
    return nullptr;
  if (layer.users().size() > 1) {
    rewriter.refuse("its input has another user");
  } else if (layer.is(ir::Op::Linear) && layer.type().rank() != 2) {
    rewriter.refuse("it works on another axis than the one that the linear layer makes");
  } else {
    return &layer;
  }
  return nullptr;
}

}  // namespace qatc::passes
