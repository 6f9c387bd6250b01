#include "runtime/kernels/recurrent.h"

#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

using enum attrs::Recurrent::Operand;

/// What the jobs of one instruction refer to.
struct Parameters {
  std::shared_ptr<SharedMatrix> input, hidden, projection;
  AlignedVector<float> input_bias, hidden_bias;

  RecurrentLayer packed(ops::Cell cell) const {
    return {cell,
            {input->packed(), input_bias},
            {hidden->packed(), hidden_bias},
            projection ? projection->packed().data() : nullptr};
  }
};

attrs::Recurrent::Extents extents_of(const attrs::Recurrent& recurrent,
                                     std::span<const std::optional<Shape>> operands) {
  std::vector<const Shape*> shapes;
  for (const std::optional<Shape>& shape : operands) shapes.push_back(shape ? &*shape : nullptr);
  return recurrent.extents(shapes);
}

}  // namespace

Planner bind_recurrent(Binder& op) {
  const auto recurrent = op.as<attrs::Recurrent>();
  const int64_t gates = ops::gates_of(recurrent.cell);
  std::vector<std::optional<Shape>> declared(op.operand_count());
  for (size_t i = 0; i < declared.size(); ++i) {
    if (op.has(i)) declared[i] = op.type(i).shape;
  }
  const int64_t channels = gates * extents_of(recurrent, declared).units;
  const auto parameters = std::make_shared<const Parameters>(
      op.matrix(kInputWeight, gates), op.matrix(kHiddenWeight, gates),
      op.has(kProjection) ? op.matrix(kProjection) : nullptr, op.padded_bias(kInputBias, channels),
      op.padded_bias(kHiddenBias, channels));

  std::vector<size_t> read = {kInput, kHiddenState};
  if (op.has(kCellState)) read.push_back(kCellState);
  for (const size_t operand : read) {
    if (!op.read_plain(operand).is_float()) fail("it cannot take {}", to_string(op.type(operand)));
  }
  if (!op.result().is_float()) fail("it cannot give {}", to_string(op.result()));
  op.mix_samples();  // Its first axis is not theirs.

  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> StagePlan {
    std::vector<std::optional<Shape>> shapes = declared;
    for (size_t i = 0; i < read.size(); ++i) shapes[read[i]] = in[i].shape;
    const auto extents = extents_of(recurrent, shapes);
    const auto [steps, batch, inputs, units, outputs] = extents;
    const int64_t weights =
        channels * (inputs + outputs) + (parameters->projection ? outputs * units : 0);
    return {.result = {recurrent.shape(extents)},
            .macs = steps * batch * std::min(weights, int64_t{1} << 26),
            .make_job = [=, &kernels] {
              return plan_recurrent(parameters->packed(recurrent.cell), kernels, extents.steps,
                                    extents.batch, threads);
            }};
  };
}

}  // namespace qatc::runtime
