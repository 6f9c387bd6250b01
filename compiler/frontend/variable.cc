#include "compiler/frontend/variable.h"

namespace qatc::frontend {

using ir::Op;

Variable::Variable(Builder& builder, std::shared_ptr<Variable> base, AtenCall call)
    : value_(import_call(builder, call)), base_(std::move(base)), view_(std::move(call)) {
  if (value_ != view_.operands[0].node) view_op_ = value_->op();
}

ir::Node* Variable::read(Builder& builder) {
  if (!base_) return value_;
  ir::Node* base = base_->read(builder);
  if (std::exchange(view_.operands[0].node, base) != base) value_ = import_call(builder, view_);
  return value_;
}

void Variable::write(Builder& builder, ir::Node* value) {
  if (base_) {
    read(builder);
    base_->write(builder, scatter(builder, value));
    view_.operands[0].node = base_->read(builder);
  }
  value_ = value;
}

ir::Node* Variable::scatter(Builder& builder, ir::Node* value) const {
  ir::Node* base = view_.operands[0].node;
  if (!view_op_ || view_op_ == Op::Dropout) return value;
  if (view_op_ == Op::Reshape || view_op_ == Op::Flatten) {
    return builder.reshape(value, builder.sizes_of(base));
  }
  // The same view of the positions of the base's elements says where each value belongs.
  AtenCall positions = view_;
  positions.expr.items[0] =
      ir::Expr::parse("aten::reshape_as(aten::arange(aten::numel($0), device=device()), $0)");
  const ir::Expr values{.kind = ir::Expr::Kind::Operand, .integer = std::ssize(view_.operands)};
  AtenCall put{
      .expr = ir::Expr::call("aten::put", {ir::Expr::parse("$0"), positions.result(), values}),
      .operands = view_.operands,
      .dtype = base->type().dtype,
      .example = view_.operands[0].example};
  put.operands.push_back({value, view_.example});
  return import_call(builder, put);
}

}  // namespace qatc::frontend
