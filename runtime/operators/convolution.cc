// conv2d, and linear as a 1x1 convolution.
#include <mutex>

#include "runtime/kernels/conv.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// A layer and its packed forms. Which form is best depends on the shape, so each is packed when a
/// plan first asks for it.
class Convolution {
 public:
  Convolution(ConvLayer layer, const Kernels& kernels)
      : layer_(std::move(layer)), kernels_(kernels) {}

  Step plan(Shape shape, const ConvProblem& problem) {
    const int64_t outputs = element_count(shape);
    const ConvAlgorithm algorithm = choose_algorithm(layer_, problem, kernels_);
    const std::scoped_lock lock(mutex_);
    auto& packed = packed_[algorithm];
    if (!packed) packed = pack(algorithm, layer_, kernels_);
    Job job = packed->plan(problem);
    if (layer_.epilogue.kind == Epilogue::Kind::QuantizedAdd) job.kernel += "+add";
    return {
        {std::move(shape)}, std::move(job), outputs * std::min(layer_.depth(), int64_t{1} << 26)};
  }

 private:
  ConvLayer layer_;
  const Kernels& kernels_;
  std::mutex mutex_;
  std::map<ConvAlgorithm, std::unique_ptr<PackedConv>> packed_;
};

/// Everything of a layer but its geometry. The weight has `rank` axes.
ConvLayer read_layer(Binder& op, size_t rank) {
  const bool quantized = op.on_quantized(1, /*any_result=*/true);
  const DType bias_type = quantized ? DType::I32 : DType::F32;
  ConvLayer layer{.weight = op.constant(1, quantized ? DType::I8 : DType::F32)};
  if (layer.weight.shape().size() != rank || layer.weight.size() == 0) {
    fail("its weight cannot have the shape {}", to_string(layer.weight.shape()));
  }
  layer.bias = op.has(2) ? op.constant(2, bias_type) : Tensor(bias_type, {layer.outputs()});
  if (layer.bias.shape() != Shape{layer.outputs()}) fail("its bias does not fit its weight");

  layer.epilogue = epilogue_of(op);
  if (!quantized) return layer;

  const Quantization& input = op.type(0).quant();
  layer.input_zero_point = input.zero_point;
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    const float scale = accumulator_scale(input.scale(), op.type(1).quant().scale(c));
    layer.multipliers.push_back(multiplier(scale, output_scale(op.result())));
  }
  return layer;
}

}  // namespace

Planner bind_conv2d(Binder& op) {
  op.read_channels_last(0);
  ConvLayer layer = read_layer(op, 4);
  const Shape weight = layer.weight.shape();
  const Attributes& attributes = op.attributes();
  if (attributes.flag("transposed")) fail("a transposed convolution must be split first");
  conv_shape(Shape(4, kDynamic), weight, attributes);  // Checks the attributes.
  layer.window = Window::of_conv(attributes, weight);
  layer.groups = attributes.get_or<int64_t>("groups", 1);
  if (const auto sum = op.read_residual()) {
    layer.epilogue.kind = Epilogue::Kind::QuantizedAdd;
    layer.epilogue.addition = *sum;
  }
  const auto conv = std::make_shared<Convolution>(std::move(layer), op.kernels());
  return [=](std::span<const Planned> in, int64_t threads) {
    const Shape shape = conv_shape(in[0].shape, weight, attributes);
    common_shape(shape, in.size() > 1 ? in[1].shape : shape);
    return conv->plan(shape, {Image::of(in[0].shape), Image::of(shape), threads});
  };
}

Planner bind_linear(Binder& op) {
  if (op.read_plain(0).rank() < 2) op.mix_samples();
  ConvLayer layer = read_layer(op, 2);
  const Shape weight = layer.weight.shape();
  layer.weight = layer.weight.reshaped({weight[0], weight[1], 1, 1});
  const auto conv = std::make_shared<Convolution>(std::move(layer), op.kernels());
  return [=](std::span<const Planned> in, int64_t threads) {
    const Shape shape = linear_shape(in[0].shape, weight);
    const int64_t rows = element_count(shape) / weight[0];
    return conv->plan(shape, {{rows, 1, 1, weight[1]}, {rows, 1, 1, weight[0]}, threads});
  };
}

}  // namespace qatc::runtime
