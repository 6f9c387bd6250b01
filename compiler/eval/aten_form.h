#pragma once

#include "compiler/ir/expr.h"
#include "compiler/ir/graph.h"

namespace qatc::eval {

/// What a node computes in float and in eval mode, as calls to LibTorch on its operands. It is the
/// one meaning of each op: the evaluator runs it, and the TorchScript backends print it.
ir::Expr aten_form(const ir::NodeSpec& node);

/// What an attention node computes in training mode.
ir::Expr attention_with_dropout(const ir::NodeSpec& node);

/// Turns the weight $0 of a transposed convolution from PyTorch's order into the IR's, and back.
ir::Expr swap_channel_axes(int64_t groups);

}  // namespace qatc::eval
