#include "runtime/base/geometry.h"
#include "runtime/kernels/matmul.h"
#include "runtime/operators/broadcast.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {

Planner bind_mul(Binder& op) {
  if (!op.on_quantized(2)) return bind_float_binary(op);
  op.read_channels_last(0);
  op.read_channels_last(1);
  const Multiplication product = multiplication(op.type(0).quant(), op.type(1).quant(),
                                                op.result().quant(), op.instruction().activation);
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> StagePlan {
    // A row of the second operand serves `pixels` rows of the first.
    const Shape& shape = in[0].shape;
    const int64_t total = element_count(shape);
    const int64_t pixels = scaled_run(shape, in[1].shape);
    const int64_t width = pixels > 1 ? shape[1] : std::min<int64_t>(total, 1024);
    const auto rows = [=, &kernels](const Task& task, Range range) {
      for (int64_t row = range.begin; row < range.end;) {
        const int64_t end = std::min(round_up(row + 1, pixels), range.end);
        const int64_t at = row * width;
        kernels.multiply(task.in<uint8_t>(0) + at, task.in<uint8_t>(1) + row / pixels * width,
                         end - row, std::min(width, total - at), product, task.out<uint8_t>() + at);
        row = end;
      }
    };
    return {{shape}, ranged_job("mul", Split::among(threads, ceil_div(total, width), width), rows)};
  };
}

Planner bind_matmul(Binder& op) {
  op.read_plain(0);
  op.read_plain(1);
  if (op.type(0).rank() != op.type(1).rank() || op.result().rank() < 3) op.mix_samples();
  MatMul terms{.is_float = !op.on_quantized(2, /*any_result=*/true), .epilogue = epilogue_of(op)};
  if (!terms.is_float) {
    const Quantization& a = op.type(0).quant();
    const Quantization& b = op.type(1).quant();
    terms.zero_points = {a.zero_point, b.zero_point};
    terms.multiplier =
        multiplier(accumulator_scale(a.scale(), b.scale()), output_scale(op.result()));
  }
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Shape shape = matmul_shape(in[0].shape, in[1].shape);
    const int64_t outputs = element_count(shape);
    MatMul product = terms;
    product.rows = shape[shape.size() - 2];
    product.depth = in[0].shape.back();
    product.columns = shape.back();
    const auto batch = [&](size_t i) { return Shape(in[i].shape.begin(), in[i].shape.end() - 2); };
    const Broadcast walk({{batch(0), batch(1)}}, Layout::Plain);
    walk.for_each_run(
        {0, walk.size()}, [&](int64_t, int64_t count, const Broadcast::Offsets& first) {
          for (int64_t i = 0; i < count; ++i)
            product.pairs.push_back({first[0] + i * walk.step(0), first[1] + i * walk.step(1)});
        });
    const int64_t macs = outputs * std::min(product.depth, int64_t{1} << 26);
    return {{shape}, plan_matmul(std::move(product), kernels, threads), macs};
  };
}

}  // namespace qatc::runtime
