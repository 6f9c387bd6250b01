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
  while (loops_.size() < 2) loops_.emplace(loops_.begin());
}

Broadcast::Runs Broadcast::first_runs(Range elements) const {
  const int64_t width = loops_.back().extent;
  Runs runs{elements.begin, 1, std::min(width - elements.begin % width, elements.size())};
  if (runs.count == width) {
    const int64_t row = elements.begin / width % rows().extent;
    runs.rows = std::min(rows().extent - row, elements.size() / width);
  }
  int64_t rest = elements.begin;
  for (auto loop = loops_.rbegin(); loop != loops_.rend(); rest /= loop++->extent) {
    for (size_t i = 0; i < operands_; ++i)
      runs.offsets[i] += rest % loop->extent * loop->strides[i];
  }
  return runs;
}

void combine(const Kernels& kernels, const Binary& function, const Broadcast& walk, const float* x,
             const float* y, Range elements, float* out) {
  walk.for_all_runs(elements, [&](const Broadcast::Runs& runs) {
    kernels.combine(function, walk.strided(0, x, runs), walk.strided(1, y, runs), runs.rows,
                    runs.count, {out + (runs.first - elements.begin), runs.count});
  });
}

void combine_in_place(const Kernels& kernels, const Binary& function, const Broadcast& walk,
                      const float* y, Range elements, float* values) {
  walk.for_all_runs(elements, [&](const Broadcast::Runs& runs) {
    float* own = values + (runs.first - elements.begin);
    kernels.combine(function, {own, 1, runs.count}, walk.strided(1, y, runs), runs.rows, runs.count,
                    {own, runs.count});
  });
}

}  // namespace qatc::runtime
