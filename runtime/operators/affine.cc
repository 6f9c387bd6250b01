// input * gain[c] + shift[c]

#include "runtime/operators/broadcast.h"
#include "runtime/operators/float_post_ops.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Equation (11), on rows of channels.
Planner affine_bytes(Binder& op, std::span<const float> gains, std::span<const float> shifts) {
  const Quantization& from = op.type(0).quant();
  const Quantization& to = op.result().quant();
  AlignedVector<float> multipliers;
  AlignedVector<float> offsets;
  for (size_t c = 0; c < gains.size(); ++c) {
    multipliers.push_back(multiplier(double{gains[c]} * from.scale(), to.scale()));
    offsets.push_back(multiplier(shifts[c], to.scale()));
  }
  const int64_t channels = std::ssize(gains);
  const auto rows = [=, zero_point = from.zero_point,
                     stage = output_stage(to, op.instruction().activation),
                     &kernels = op.kernels()](const Task& task, Range range) {
    const int64_t first = range.begin * channels;
    kernels.affine(task.in<uint8_t>() + first, range.size(), channels, zero_point,
                   multipliers.data(), offsets.data(), stage, task.out<uint8_t>() + first);
  };
  op.read_channels_last(0);
  return [=](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Split split = Split::among(threads, element_count(in[0].shape) / channels, channels);
    return {in[0], ranged_job("affine", split, rows)};
  };
}

Planner affine_floats(Binder& op, const AlignedVector<float>& gains,
                      const AlignedVector<float>& shifts) {
  const Layout layout = op.read_as_is(0);
  const Binary scale{Binary::Kind::Mul};
  const Binary shift{Binary::Kind::Add, 1, interval_of(op.instruction().activation)};
  return [=, post_ops = FloatPostOps(op), &kernels = op.kernels()](std::span<const Planned> in,
                                                                   int64_t threads) {
    Shape per_channel(in[0].shape.size(), 1);
    per_channel[1] = std::ssize(gains);
    const Broadcast walk({{in[0].shape, per_channel}}, layout);
    const auto head = [=, &kernels](const Task& task, Range range, float* out) {
      combine(kernels, scale, walk, task.in<float>(), gains.data(), range, out);
      combine_in_place(kernels, shift, walk, shifts.data(), range, out);
    };
    return post_ops.plan("affine_float", in[0].shape, threads, head);
  };
}

}  // namespace

Planner bind_affine(Binder& op) {
  const auto floats = [&](size_t operand) {
    const auto values = op.constant(operand, DType::F32).values<float>();
    return AlignedVector<float>(values.begin(), values.end());
  };
  const AlignedVector<float> gains = floats(1);
  const AlignedVector<float> shifts = floats(2);
  const auto finite = [](float x) { return std::isfinite(x); };
  if (op.type(0).rank() < 2 || gains.size() != shifts.size() ||
      !std::ranges::all_of(gains, finite) || !std::ranges::all_of(shifts, finite)) {
    fail("it needs a finite gain and shift for each channel");
  }
  const Planner planner =
      op.on_quantized(1) ? affine_bytes(op, gains, shifts) : affine_floats(op, gains, shifts);
  return [=](std::span<const Planned> in, int64_t threads) {
    if (in[0].shape[1] != std::ssize(gains)) {
      fail("expected {} channels, but its input is {}", gains.size(), to_string(in[0].shape));
    }
    return planner(in, threads);
  };
}

}  // namespace qatc::runtime
