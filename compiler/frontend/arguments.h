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

  /// `args->reshape(...)` takes one of the builder's steps.
  Builder* operator->() const { return &builder_; }
  const AtenCall& call() const { return call_; }
  /// The op's name without its namespace.
  std::string_view name() const {
    return call_.expr.function().substr(std::string_view("aten::").size());
  }
  /// Which of several results is meant.
  int64_t item() const { return call_.item.value_or(0); }
  static void require(bool condition, std::string_view reason);

  /// Whether the op has this argument, and it is not None.
  bool has(std::string_view name) const;
  const ir::Expr& operator[](std::string_view name) const;
  const ir::Expr& operator[](size_t position) const { return call_.expr.items.at(position); }
  const ir::Expr& first() const { return call_.expr.items.at(0); }

  /// A tensor of any type. With no argument, the op's first.
  ir::Node* tensor(const ir::Expr& argument) const;
  ir::Node* tensor() const { return tensor(first()); }
  /// The same, if it is float32.
  ir::Node* data(const ir::Expr& argument) const;
  ir::Node* data() const { return data(first()); }
  /// A float32 tensor that does not depend on the model's input, or null for None.
  ir::Node* parameter(std::string_view name) const;
  /// A tensor, a number or a size, as a tensor of `dtype`.
  ir::Node* value(const ir::Expr& argument, DType dtype) const;
  /// The shape that it had on the example input. A number has no axes.
  Shape example(const ir::Expr& argument) const;
  bool is_floating(const ir::Expr& argument) const;
  int64_t rank() const { return tensor()->type().rank(); }

  /// A number that is fixed for good: a literal, or one that a trace has wrapped in a tensor.
  std::optional<double> number(const ir::Expr& argument) const;
  int64_t integer(const ir::Expr& argument) const;
  int64_t integer(std::string_view name) const { return integer((*this)[name]); }
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }
  double real(const ir::Expr& argument) const;
  double real(std::string_view name) const { return real((*this)[name]); }
  double real_or(std::string_view name, double otherwise) const {
    return has(name) ? real(name) : otherwise;
  }
  Ints integers(std::string_view name) const;
  /// `count` integers, given as that many or as one.
  Ints integers(std::string_view name, int64_t count) const;
  /// An axis of a tensor of rank `of`, counted from the front.
  int64_t axis(std::string_view name, int64_t of) const { return axes(name, of).at(0); }
  int64_t axis(std::string_view name = "dim") const { return axis(name, rank()); }
  Ints axes(std::string_view name, int64_t of) const;
  /// A literal or computed size, and a list of them.
  ir::Node* size(const ir::Expr& argument) const;
  std::vector<ir::Node*> sizes(std::string_view name) const;

 private:
  /// The node behind an operand, or behind a size that is boxed in a tensor. Otherwise null.
  ir::Node* node(const ir::Expr& argument) const;

  Builder& builder_;
  const AtenCall& call_;
};

}  // namespace qatc::frontend
