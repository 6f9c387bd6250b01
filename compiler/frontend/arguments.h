#pragma once

#include "compiler/frontend/aten_call.h"

namespace qatc::frontend {

/// An importer's view of a call: its arguments by name, as the kind of thing that it expects.
class Arguments {
 public:
  /// Thrown where an argument is not of that kind. The call then stays an `aten` node.
  struct Unsupported {
    std::string reason;
  };

  explicit Arguments(Builder& builder, const AtenCall& call) : builder_(builder), call_(call) {}

  Builder& builder() const { return builder_; }
  const AtenCall& call() const { return call_; }
  ir::Node* add(ir::NodeSpec spec) const { return builder_.add(std::move(spec)); }

  static void require(bool condition, std::string_view reason);

  /// Whether the op has this argument, and it is not None.
  bool has(std::string_view name) const;
  const ir::Expr& operator[](std::string_view name) const;

  /// A float32 tensor that depends on the model's input. With no name, the first argument.
  ir::Node* data(const ir::Expr& argument) const;
  ir::Node* data() const { return data(call_.expr.items.at(0)); }
  ir::Node* image() const;

  /// A float32 tensor that does not, or null for None.
  ir::Node* parameter(std::string_view name) const;

  const AtenCall::Operand& operand(const ir::Expr& argument) const;
  int64_t rank() const { return data()->type().rank(); }

  int64_t integer(const ir::Expr& argument) const;
  int64_t integer(std::string_view name) const { return integer((*this)[name]); }
  double real(const ir::Expr& argument) const;
  double real(std::string_view name) const { return real((*this)[name]); }
  Ints integers(std::string_view name) const;

  /// Two integers, given as two or as one.
  Ints pair(std::string_view name) const;

  /// An axis of a tensor of rank `of`, counted from the front.
  int64_t axis(std::string_view name, int64_t of) const {
    return (integer(name) + of) % std::max<int64_t>(of, 1);
  }

  /// A list of literal or computed sizes.
  std::vector<ir::Node*> sizes(std::string_view name) const;

 private:
  Builder& builder_;
  const AtenCall& call_;
};

}  // namespace qatc::frontend
