// Shape arithmetic. It happens while planning, and leaves nothing to run.
#include "runtime/base/geometry.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {

Planner bind_size_of(Binder& op) {
  const Type& input = op.read_shape(0);
  const auto axis = op.as<attrs::Axis>().axis;
  if (axis < 0 || axis >= input.rank()) fail("{} has no axis {}", to_string(input), axis);
  return
      [=](std::span<const Planned> in, int64_t) { return StagePlan{{.size = in[0].shape[axis]}}; };
}

Planner bind_size_constant(Binder& op) {
  const auto value = op.as<attrs::Size>().value;
  return [=](std::span<const Planned>, int64_t) { return StagePlan{{.size = value}}; };
}

Planner bind_size_arithmetic(Binder& op) {
  read_size(op, 0);
  read_size(op, 1);
  const auto function = op.as<attrs::SizeArithmetic>().function;
  return [=](std::span<const Planned> in, int64_t) {
    return StagePlan{{.size = size_arithmetic(function, in[0].size, in[1].size)}};
  };
}

Planner bind_size_check(Binder& op) {
  read_size(op, 0);
  const auto value = op.as<attrs::Size>().value;
  return [=](std::span<const Planned> in, int64_t) {
    check_size(in[0].size, value);
    return StagePlan{in[0]};
  };
}

}  // namespace qatc::runtime
