// The operators that make and read values with a scale for each token.

#include "runtime/base/hadamard.h"
#include "runtime/kernels/token_linear.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// A copy starts on a cache line, and the file's constant may not.
std::optional<Tensor> channel_values(const Binder& op, const Instruction& user) {
  const std::optional<Tensor> values = op.floats(user, 1);
  return values ? std::optional(values->clone()) : std::nullopt;
}

void check_channels(const Tensor& values, const Shape& shape) {
  if (shape.empty() || values.shape() != Shape{shape.back()})
    fail("expected {} channels, but its input is {}", values.size(), to_string(shape));
}

Tensor gains_of(const Binder& op, const Instruction& transform) {
  const std::optional<Tensor> gains = channel_values(op, transform);
  if (!gains || gains->size() % kHadamardOrder != 0)
    fail("it needs gains, for a multiple of {} channels", kHadamardOrder);
  return *gains;
}

}  // namespace

TokenQuantizer::TokenQuantizer(const Binder& op) : kernels_(op.kernels()) {
  std::vector<const Instruction*> steps = op.post_ops();
  steps.push_back(&op.instruction());
  for (const Instruction* step : steps) {
    if (step->op == Op::Hadamard) gains_ = gains_of(op, *step);
    if (step->op != Op::Quantize) continue;
    top_ = (1 << step->type.quantization.value_or(Quantization()).bits) - 1;
    centre_ = channel_values(op, *step);
  }
  if (gains_ && !centre_) centre_ = Tensor(DType::F32, gains_->shape());
}

void TokenQuantizer::check(const Shape& shape) const {
  if (shape.size() < 2) fail("its input {} has no tokens", to_string(shape));
  if (gains_) check_channels(*gains_, shape);
  if (centre_) check_channels(*centre_, shape);
}

void TokenQuantizer::operator()(Rows<const float> in, int64_t count, int64_t width,
                                std::byte* scratch, std::byte* out) const {
  const float* centre = centre_ ? as<float>(centre_->data()) : nullptr;
  if (!gains_) return kernels_.quantize_tokens(in, count, centre, width, top_, as<uint8_t>(out));
  kernels_.quantize_rotated_tokens(in, count, as<float>(gains_->data()), centre, width, top_,
                                   as<float>(scratch), as<uint8_t>(out));
}

Planner bind_quantize_tokens(Binder& op) {
  if (!op.read_plain(0).is_float()) fail("it cannot take {}", to_string(op.type(0)));
  op.take_views();  // The windows of a convolution overlap, and need no copy.
  return
      [quantize = TokenQuantizer(op)](std::span<const Planned> in, int64_t threads) -> StagePlan {
        const Shape& shape = in[0].shape;
        quantize.check(shape);
        const int64_t width = shape.back();
        const int64_t height = *(shape.end() - 2);
        const Matrices from = in[0].view.value().matrices({shape.begin(), shape.end() - 2});
        const auto rows = [=](const Task& task, Range range) {
          for (int64_t row = range.begin, count = 0; row < range.end; row += count) {
            count = std::min(height - row % height, range.end - row);
            quantize({task.in<float>() + from.place(row / height, row % height), from.row_stride},
                     count, width, task.scratch, task.output + row * token_bytes(width));
          }
        };
        const Split split = Split::among(threads, element_count(shape) / width, 4 * width);
        return {{shape}, ranged_job("quantize_tokens", split, rows, quantize.scratch_bytes())};
      };
}

Planner bind_hadamard(Binder& op) {
  require_types(op, {DType::F32}, DType::F32);
  if (op.post_op(Op::Quantize)) return bind_quantize_tokens(op);
  if (op.read_plain(0).rank() < 2) op.mix_samples();
  return [gains = gains_of(op, op.instruction()), &kernels = op.kernels()](
             std::span<const Planned> in, int64_t threads) -> StagePlan {
    check_channels(gains, in[0].shape);
    const int64_t width = gains.size();
    const auto rows = [=, &kernels](const Task& task, Range range) {
      for (int64_t at = range.begin * width; at < range.end * width; at += width)
        kernels.hadamard(task.in<float>() + at, as<float>(gains.data()), width,
                         task.out<float>() + at);
    };
    const Split split = Split::among(threads, element_count(in[0].shape) / width, 4 * width);
    return {{in[0].shape}, ranged_job("hadamard", split, rows)};
  };
}

Planner bind_token_linear(Binder& op) {
  const Type& tokens = op.read_tokens(0);
  if (!op.is_quantized() || !op.result().is_float())
    fail("it cannot turn {} into {}", to_string(op.type(0)), to_string(op.result()));
  const auto matrix = op.matrix(1, /*parts=*/1, tokens.quantization.value().bits);
  const Shape weight = op.type(1).shape;
  const Instruction* function = op.post_op(Op::Pointwise);
  const auto layer = std::make_shared<const TokenLayer>(
      op.padded_bias(2, weight[0]), interval_of(op.instruction().activation),
      function ? std::optional(function_of(*function)) : std::nullopt, op.read_residual());
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Shape shape = linear_shape(in[0].shape, weight);
    common_shape(shape, in.size() > 1 ? in[1].shape : shape);
    const int64_t outputs = element_count(shape);
    return {.result = {shape},
            .macs = outputs * std::min(weight[1], int64_t{1} << 26),
            .make_job = [=, &kernels] {
              return plan_token_linear(matrix->packed()[0], *layer, kernels, outputs / weight[0],
                                       threads);
            }};
  };
}

}  // namespace qatc::runtime
