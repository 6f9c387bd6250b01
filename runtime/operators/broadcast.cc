#include "runtime/operators/broadcast.h"

namespace qatc::runtime {

Broadcast::Broadcast(std::span<const Shape> operands, Layout layout) : operands_(operands.size()) {
  if (operands_ > kMaxOperands) fail("it has more than {} operands", kMaxOperands);
  for (const Shape& operand : operands) shape_ = broadcast_shape(shape_, operand);
  size_ = element_count(shape_);

  std::vector<Loop> axes(shape_.size());
  for (size_t i = 0; i < operands_; ++i) {
    const Shape& own = operands[i];
    const size_t missing = shape_.size() - own.size();
    const Ints strides = strides_of(own, missing == 0 ? layout : Layout::Plain);
    for (size_t axis = 0; axis < own.size(); ++axis) {
      axes[missing + axis].strides[i] = own[axis] == 1 ? 0 : strides[axis];
    }
  }
  for (const int64_t axis : memory_order(std::ssize(shape_), layout)) {
    if (shape_[axis] == 1) continue;
    Loop next{shape_[axis], axes[axis].strides};
    const auto continues = [&](int64_t outer, int64_t inner) {
      return outer == inner * next.extent;
    };
    if (!loops_.empty() && std::ranges::equal(loops_.back().strides, next.strides, continues)) {
      next.extent *= loops_.back().extent;
      loops_.pop_back();
    }
    loops_.push_back(next);
  }
  if (loops_.empty()) loops_.emplace_back();
}

}  // namespace qatc::runtime
