// Between qatc's types and LibTorch's. Only files that need LibTorch's headers include this.
#pragma once

#include <ATen/core/ivalue.h>

#include "compiler/ir/expr.h"
#include "runtime/base/tensor.h"

namespace qatc::eval {

/// Shares the elements, and keeps them alive.
at::Tensor to_torch(const Tensor& tensor);

/// A size becomes an int, and any other tensor shares its elements.
c10::IValue to_argument(const Tensor& operand);

/// Shares the elements if they are dense and on the CPU. Half precision becomes float32.
Tensor from_torch(const at::Tensor& tensor);

std::optional<DType> dtype_of(const at::Tensor& tensor);

c10::IValue invoke(const ir::Expr& expr, std::span<const c10::IValue> operands);

/// Runs a module as it is written, without the JIT's optimizer.
c10::IValue forward(torch::jit::Module& module, std::vector<c10::IValue> arguments);

/// The tensors in nested tuples, lists and dicts, in order.
std::vector<at::Tensor> leaves(const c10::IValue& value);

/// The cause in one of LibTorch's messages, without its tracebacks.
std::string brief(const std::exception& error);

/// Runs `action`, and turns what LibTorch throws into an Error.
template <class Action>
decltype(auto) guarded(const Action& action) {
  try {
    return action();
  } catch (const Error&) {
    throw;
  } catch (const std::logic_error& error) {
    if (typeid(error) == typeid(std::logic_error)) throw;  // One of qatc's own assertions.
    throw Error(brief(error));
  } catch (const std::exception& error) {
    throw Error(brief(error));
  }
}

}  // namespace qatc::eval
