#pragma once

#include <memory>

#include "compiler/frontend/aten_call.h"

namespace qatc::frontend {

/// A tensor as PyTorch has it: something that can be written in place, and that may be a view of
/// another. At each point of the program it stands for one pure value of the IR. A write replaces
/// that value, and those of all other views of the same memory.
class Variable {
 public:
  explicit Variable(ir::Node* value) : value_(value) {}

  /// The view that `call` takes of that `operand`, which is `base`.
  Variable(Builder& builder, std::shared_ptr<Variable> base, AtenCall call, size_t operand);

  ir::Node* read(Builder& builder);
  void write(Builder& builder, ir::Node* value);

  /// The variable that owns the memory.
  Variable& root() { return base_ ? base_->root() : *this; }

  std::string state_name;  ///< If it is a parameter, a buffer or another attribute.
  /// Whether it is a constant of the program, which each call finds as the last one left it.
  bool is_kept_constant = false;

 private:
  /// The base as it is once `value` is written into this view of it.
  ir::Node* scatter(Builder& builder, ir::Node* value) const;

  ir::Node* value_;
  std::shared_ptr<Variable> base_;
  AtenCall view_;
  size_t operand_ = 0;  // Of `view_`: the value of the base that `value_` agrees with.
};

}  // namespace qatc::frontend
