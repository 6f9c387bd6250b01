// Each of these serves an op's float and its quantized form.
#pragma once

#include "runtime/operators/operator.h"

namespace qatc::runtime {

// convolution.cc
Planner bind_conv2d(Binder& op);
Planner bind_linear(Binder& op);

// elementwise.cc
Planner bind_quantize(Binder& op);
Planner bind_dequantize(Binder& op);
Planner bind_add(Binder& op);
Planner bind_table(Binder& op);
Planner bind_relu(Binder& op);
Planner bind_relu6(Binder& op);
Planner bind_affine(Binder& op);
Addition addition_of(const Type& a, const Type& b, const Instruction& sum);

// multiplication.cc
Planner bind_mul(Binder& op);

// pooling.cc
Planner bind_max_pool(Binder& op);
Planner bind_avg_pool(Binder& op);
Planner bind_adaptive_avg_pool(Binder& op);

// upsampling.cc
Planner bind_upsample_nearest(Binder& op);
Planner bind_upsample_bilinear(Binder& op);

// movement.cc
Planner bind_cat(Binder& op);
Planner bind_flatten(Binder& op);
Planner bind_reshape(Binder& op);

// sizes.cc
Planner bind_size_of(Binder& op);
Planner bind_size_constant(Binder& op);
Planner bind_size_arithmetic(Binder& op);
Planner bind_size_check(Binder& op);

// aten.cc
Planner bind_aten(Binder& op);

/// A job that calls `work(task, range)` on ranges that cover [0, total).
template <class Work>
Job ranged_job(std::string kernel, Split split, Work work, int64_t scratch = 0) {
  return {std::move(kernel), split.parts(), scratch,
          [split, work = std::move(work)](const Task& task) { work(task, split[task.index]); }};
}

/// The extents in the order that they have in memory when the value is read by Binder::read.
inline Shape memory_order(const Shape& shape) {
  return shape.size() == 4 ? Shape{shape[0], shape[2], shape[3], shape[1]} : shape;
}

inline int64_t memory_axis(int64_t axis, int64_t rank) {
  return rank == 4 ? std::array{0, 3, 1, 2}.at(axis) : axis;
}

inline void read_size(Binder& op, size_t operand) {
  if (op.read_shape(operand).dtype != DType::Size) fail("operand {} is no size", operand);
}

/// For ops that only move or pick elements.
inline void require_same_elements(const Binder& op) {
  if (op.type(0).dtype != op.result().dtype ||
      op.type(0).quantization != op.result().quantization) {
    fail("it cannot turn {} into {}", to_string(op.type(0)), to_string(op.result()));
  }
}

}  // namespace qatc::runtime
