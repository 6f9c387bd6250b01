#pragma once

#include <ATen/core/ivalue.h>

#include "compiler/frontend/variable.h"

namespace torch::jit {
struct Node;
}

namespace qatc::frontend {

/// Stands for a tensor or a size in the values of the running program. Lists, tuples and dicts hold
/// symbols as they would anything else, so LibTorch's own container ops work on them.
struct Symbol : torch::CustomClassHolder {
  c10::IValue example;
  std::shared_ptr<Variable> variable;  ///< A tensor's.
  ir::Node* size = nullptr;            ///< A size's; the example is an int, a bool or a 0-d tensor.
  /// If not 0, the symbol is the fraction `size` over this, and `size` was `dividend` in the
  /// example.
  int64_t divisor = 0;
  int64_t dividend = 0;
};

Symbol* as_symbol(const c10::IValue& value);

c10::IValue make_symbol(c10::IValue example, std::shared_ptr<Variable> variable,
                        ir::Node* size = nullptr);

/// A copy of nested lists, tuples and dicts with `change` applied to everything else in them.
c10::IValue map_leaves(const c10::IValue& value,
                       const std::function<c10::IValue(const c10::IValue&)>& change);
bool any_symbol(const c10::IValue& value, const std::function<bool(const Symbol&)>& test);

/// The value with each symbol's example in its place.
c10::IValue example_of(const c10::IValue& value);
at::Scalar number_in(const c10::IValue& example);

/// Runs an op on its arguments as they are, or on their examples.
std::vector<c10::IValue> run(const torch::jit::Node& node, std::vector<c10::IValue> stack);
std::vector<c10::IValue> run_on_examples(const torch::jit::Node& node,
                                         std::vector<c10::IValue> arguments);

}  // namespace qatc::frontend
