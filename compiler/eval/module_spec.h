#pragma once

#include "compiler/eval/script_module.h"
#include "compiler/ir/expr.h"

namespace qatc::eval {

/// A TorchScript module, described without LibTorch's types.
struct ModuleSpec {
  /// An attribute of the root whose value LibTorch computes, such as packed weights.
  struct Computed {
    std::string name;
    ir::Expr value;
    std::vector<Tensor> operands;
  };

  std::string class_name;
  std::vector<StateEntry> state;  ///< The dots in the names make the submodules.
  std::vector<Computed> computed;
  std::string source;     ///< The methods. They reach ops as `aten.relu` and `quantized.add`.
  std::string functions;  ///< For the methods to call. They reach ops as `torch.relu`.
  bool training = false;
  std::vector<std::string> modules;  ///< The paths of submodules that may have no state.
};

/// The module gets copies of the state. Entries that share their elements stay one tensor.
ScriptModule build_module(const ModuleSpec& spec);

}  // namespace qatc::eval
