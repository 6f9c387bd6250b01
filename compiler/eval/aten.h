// LibTorch's ops on plain tensors, for the files that do not include its headers.
#pragma once

#include "compiler/ir/expr.h"
#include "runtime/aten_hook.h"

namespace qatc::eval {

/// Evaluates `call`. The result may share memory with an operand.
Tensor call_aten(const ir::Expr& call, std::span<const Tensor> operands);

/// What lets the runtime run the ops that it has no kernel for.
const runtime::AtenHook& aten_hook();

/// The number by which a call names a dtype.
int64_t scalar_type_number(DType dtype);

/// 0 leaves LibTorch's own choice.
void set_libtorch_threads(int threads);
int libtorch_threads();

}  // namespace qatc::eval
