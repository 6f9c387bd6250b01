#pragma once

#include "compiler/ir/expr.h"
#include "runtime/base/tensor.h"

namespace qatc::eval {

/// The multiply-accumulates of a call to one of LibTorch's convolutions, matrix products, attention
/// or recurrent ops. For any other op it is 0.
int64_t count_macs(const ir::Expr& call, std::span<const Shape> operands, const Shape& result);

}  // namespace qatc::eval
