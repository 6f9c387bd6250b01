#include "compiler/frontend/variable.h"

namespace qatc::frontend {

using ir::Op;

Variable::Variable(Builder& builder, std::shared_ptr<Variable> base, AtenCall call, size_t operand)
    : value_(import_call(builder, call)),
      base_(std::move(base)),
      view_(std::move(call)),
      operand_(operand) {}

ir::Node* Variable::read(Builder& builder) {
  if (!base_) return value_;
  ir::Node* base = base_->read(builder);
  if (std::exchange(view_.operands[operand_].node, base) != base)
    value_ = import_call(builder, view_);
  return value_;
}

void Variable::write(Builder& builder, ir::Node* value) {
  if (base_) {
    read(builder);
    // Seen anew, because `value_` may be what an earlier write left.
    value_ = import_call(builder, view_);
    base_->write(builder, scatter(builder, value));
    view_.operands[operand_].node = base_->read(builder);
    // Several places of such a view are one element, and all of them show the last write.
    if (value_->is(Op::Unfold) || value_->is(Op::Expand)) value = import_call(builder, view_);
  }
  value_ = value;
}

ir::Node* Variable::scatter(Builder& builder, ir::Node* value) const {
  ir::Node* base = view_.operands[operand_].node;
  const bool is_direct = value_->operand(0) == base;
  if (value_ == base || (is_direct && (value_->is(Op::Dropout) || value_->is(Op::Detach))))
    return value;
  if (is_direct && (value_->is(Op::Reshape) || value_->is(Op::Flatten)))
    return builder.reshape(value, builder.sizes_of(base));
  // The same view of the positions of the base's elements says where each value belongs.
  AtenCall positions = view_;
  positions.operands[operand_].node = builder.positions_of(base);
  positions.dtype = DType::I64;
  return builder.add({Op::Put, {base, import_call(builder, positions), value}});
}

}  // namespace qatc::frontend
