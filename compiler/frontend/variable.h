#pragma once

#include <memory>

#include "compiler/frontend/aten_call.h"

namespace qatc::frontend {

/// A tensor as PyTorch has it: something that can be written in place, and that may be a view of
/// another. It maps each moment of that to a pure value of the IR, so that a write through one name
/// is seen through all the others.
class Variable {
 public:
  explicit Variable(ir::Node* value) : value_(value) {}

  /// The view that `call` takes of its first operand, which is `base`.
  Variable(Builder& builder, std::shared_ptr<Variable> base, AtenCall call);

  ir::Node* read(Builder& builder);
  void write(Builder& builder, ir::Node* value);

  /// The variable that owns the memory.
  const Variable& root() const { return base_ ? base_->root() : *this; }

  std::string state_name;  ///< If it is a parameter or buffer.

 private:
  /// The base as it is once `value` is written into this view of it.
  ir::Node* scatter(Builder& builder, ir::Node* value) const;

  ir::Node* value_;
  std::shared_ptr<Variable> base_;
  AtenCall view_;  // Its first operand is the value of the base that `value_` agrees with.
};

}  // namespace qatc::frontend
