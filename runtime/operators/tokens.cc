// The operators that make and read values with a scale for each token.

#include "runtime/kernels/token_linear.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {

TokenQuantizer::TokenQuantizer(const Binder& op, const Instruction& quantize)
    : kernels_(op.kernels()),
      top_((1 << quantize.type.quantization.value_or(Quantization()).bits) - 1),
      centre_(op.floats(quantize, 1)) {
  if (centre_) centre_ = centre_->clone();  // A copy starts on a cache line.
}

void TokenQuantizer::check(const Shape& shape) const {
  if (shape.size() < 2) fail("its input {} has no tokens", to_string(shape));
  if (centre_ && centre_->shape() != Shape{shape.back()})
    fail("expected {} channels, but its input is {}", centre_->size(), to_string(shape));
}

void TokenQuantizer::operator()(Rows<const float> in, int64_t count, int64_t width,
                                std::byte* out) const {
  const float* centre = centre_ ? as<float>(centre_->data()) : nullptr;
  kernels_.quantize_tokens(in, count, centre, width, top_, as<uint8_t>(out));
}

Planner bind_quantize_tokens(Binder& op) {
  if (!op.read_plain(0).is_float()) fail("it cannot take {}", to_string(op.type(0)));
  op.take_views();  // The windows of a convolution overlap, and need no copy.
  return [quantize = TokenQuantizer(op, op.instruction())](std::span<const Planned> in,
                                                           int64_t threads) -> StagePlan {
    const Shape& shape = in[0].shape;
    quantize.check(shape);
    const int64_t width = shape.back();
    const int64_t height = *(shape.end() - 2);
    const Matrices from = in[0].view.value().matrices({shape.begin(), shape.end() - 2});
    const auto rows = [=](const Task& task, Range range) {
      for (int64_t row = range.begin, count = 0; row < range.end; row += count) {
        count = std::min(height - row % height, range.end - row);
        quantize({task.in<float>() + from.place(row / height, row % height), from.row_stride},
                 count, width, task.output + row * token_bytes(width));
      }
    };
    return {{shape},
            ranged_job("quantize_tokens",
                       Split::among(threads, element_count(shape) / width, 4 * width), rows)};
  };
}

Planner bind_token_linear(Binder& op) {
  op.read_tokens(0);
  if (!op.is_quantized() || !op.result().is_float())
    fail("it cannot turn {} into {}", to_string(op.type(0)), to_string(op.result()));
  const auto matrix = op.matrix(1);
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
