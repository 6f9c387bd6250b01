#include "runtime/base/geometry.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Plans `work(task, at, rows, first, count)`, which multiplies `rows` rows from element `at` on
/// by the `count` factors from `first` on. Its scratch has room for twice as many floats.
template <class Work>
Step plan_product(const char* kernel, std::span<const Planned> in, int64_t threads,
                  const Work& work) {
  const Shape& shape = in[0].shape;
  const int64_t total = element_count(shape);
  const int64_t pixels = scaled_run(shape, in[1].shape);
  const int64_t width = pixels > 1 ? shape[1] : std::min<int64_t>(total, 1024);
  const auto rows = [=](const Task& task, Range range) {
    for (int64_t row = range.begin; row < range.end;) {
      const int64_t end = std::min(round_up(row + 1, pixels), range.end);
      work(task, row * width, end - row, row / pixels * width,
           std::min(width, total - row * width));
      row = end;
    }
  };
  return {
      {shape},
      ranged_job(kernel, Split::among(threads, ceil_div(total, width), width), rows, 8 * width)};
}

}  // namespace

Planner bind_mul(Binder& op) {
  op.read(0);
  op.read(1);
  const Activation activation = op.instruction().activation;
  if (!op.on_quantized(2)) {
    const auto work = [interval = interval_of(activation)](const Task& task, int64_t at,
                                                           int64_t rows, int64_t first,
                                                           int64_t count) {
      for (int64_t row = 0; row < rows; ++row, at += count) {
        for (int64_t i = 0; i < count; ++i) {
          task.out<float>()[at + i] =
              interval.clamp(task.in<float>(0)[at + i] * task.in<float>(1)[first + i]);
        }
      }
    };
    return [=](std::span<const Planned> in, int64_t threads) {
      return plan_product("mul_float", in, threads, work);
    };
  }
  const Quantization a = op.type(0).quant();
  const Quantization b = op.type(1).quant();
  const float factor = multiplier(double{a.scale()} * b.scale(), op.result().quant().scale());
  const OutputStage stage = output_stage(op.result().quant(), activation);
  // Equation (13), as an affine map whose gains are the second operand.
  const auto work = [=, &kernels = op.kernels()](const Task& task, int64_t at, int64_t rows,
                                                 int64_t first, int64_t count) {
    auto* gains = as<float>(task.scratch);
    kernels.dequantize(task.in<uint8_t>(1) + first, count, factor, b.zero_point, gains);
    std::fill_n(gains + count, count, 0.0F);
    kernels.affine(task.in<uint8_t>(0) + at, rows, count, a.zero_point, gains, gains + count, stage,
                   task.out<uint8_t>() + at);
  };
  return [=](std::span<const Planned> in, int64_t threads) {
    return plan_product("mul", in, threads, work);
  };
}

}  // namespace qatc::runtime
