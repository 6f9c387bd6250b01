#pragma once

#include "compiler/frontend/builder.h"
#include "compiler/ir/expr.h"

namespace qatc::frontend {

/// One call of a pure ATen op, in a form that owes nothing to the kind of file that it came from.
struct AtenCall {
  struct Operand {
    ir::Node* node;
    Shape example;  ///< Its shape when the model ran on the example input.
  };

  ir::Expr expr;                   ///< With every argument of the op's schema.
  std::vector<std::string> names;  ///< Of those arguments.
  std::vector<Operand> operands;
  std::optional<int64_t> item;  ///< Which of several results is meant.
  int64_t items = 1;            ///< How many there are.
  DType dtype = DType::F32;     ///< Of the result.
  Shape example;                ///< Of the result.

  /// The expression of this one result.
  ir::Expr result() const {
    return item ? ir::Expr::call("item", {expr, {.kind = ir::Expr::Kind::Int, .integer = *item}})
                : expr;
  }
};

/// Adds the nodes for a call: qatc's own ops where the importer table has them, or else `aten`.
ir::Node* import_call(Builder& builder, const AtenCall& call);

/// The names in the importer table, such as "aten::add".
std::vector<std::string> imported_functions();

}  // namespace qatc::frontend
