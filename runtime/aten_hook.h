#pragma once

#include <span>
#include <string>

#include "runtime/base/tensor.h"

namespace qatc::runtime {

/// Runs the ops that the runtime has no kernel for. Only plain buffers cross it, so the runtime
/// needs no LibTorch. A size travels as a tensor of DType::Size.
class AtenHook {
 public:
  struct Result {
    Tensor value;
    int64_t macs;  ///< Multiply-accumulates, if the op is a convolution, matmul or recurrence.
  };

  virtual ~AtenHook() = default;

  /// Evaluates `call`, an expression such as `aten::gelu($0)`. Safe to call from several threads.
  virtual Result call(const std::string& call, std::span<const Tensor> operands) const = 0;
};

}  // namespace qatc::runtime
