// The operators that make and read values with a scale for each token.

#include "runtime/base/fork.h"
#include "runtime/kernels/token_linear.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Packs a layer when a plan first needs it, and then lets go of the plain weights.
class LazyLayer {
 public:
  LazyLayer(TokenLayer layer, const Binder& op)
      : layer_(std::move(layer)), kernels_(op.kernels()), pool_(op.pool()) {}

  const PackedTokenLayer& packed() {
    const std::scoped_lock lock(mutex_);
    if (!packed_) {
      packed_ = std::make_unique<PackedTokenLayer>(layer_, kernels_, pool_);
      layer_ = {};
    }
    return *packed_;
  }

 private:
  TokenLayer layer_;
  const Kernels& kernels_;
  WeightPool& pool_;
  ForkSafeMutex mutex_;
  std::unique_ptr<PackedTokenLayer> packed_;
};

TokenLayer read_layer(Binder& op) {
  if (!op.is_quantized() || !op.result().is_float())
    fail("it cannot turn {} into {}", to_string(op.type(0)), to_string(op.result()));
  TokenLayer layer{.weight = op.constant(1, DType::I8),
                   .interval = interval_of(op.instruction().activation)};
  const Shape& shape = layer.weight.shape();
  if (shape.size() != 2 || layer.weight.size() == 0)
    fail("its weight cannot have the shape {}", to_string(shape));
  const Tensor bias = op.floats(op.instruction(), 2).value_or(Tensor(DType::F32, {shape[0]}));
  if (bias.shape() != Shape{shape[0]}) fail("its bias does not fit its weight");
  layer.bias.assign(bias.values<float>().begin(), bias.values<float>().end());
  for (int64_t c = 0; c < shape[0]; ++c) layer.scales.push_back(op.type(1).quant().scale(c));
  if (const Instruction* function = op.post_op(Op::Pointwise))
    layer.function = function_of(*function);
  layer.has_residual = op.read_residual();
  return layer;
}

}  // namespace

TokenQuantizer::TokenQuantizer(const Binder& op, const Instruction& quantize)
    : kernels_(op.kernels()),
      top_((1 << quantize.type.quantization.value_or(Quantization()).bits) - 1),
      centre_(op.floats(quantize, 1)) {}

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
                                                           int64_t threads) -> Step {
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
  TokenLayer layer = read_layer(op);
  const Shape weight = layer.weight.shape();
  const auto lazy = std::make_shared<LazyLayer>(std::move(layer), op);
  return [=](std::span<const Planned> in, int64_t threads) -> Step {
    const Shape shape = linear_shape(in[0].shape, weight);
    common_shape(shape, in.size() > 1 ? in[1].shape : shape);
    const int64_t outputs = element_count(shape);
    return {.result = {shape},
            .macs = outputs * std::min(weight[1], int64_t{1} << 26),
            .make_job = [=] { return lazy->packed().plan(outputs / weight[0], threads); }};
  };
}

}  // namespace qatc::runtime
