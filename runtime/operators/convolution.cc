// conv2d, and linear as a 1x1 convolution.

#include "runtime/base/fork.h"
#include "runtime/kernels/conv.h"
#include "runtime/kernels/sparse_conv.h"
#include "runtime/operators/maker.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {

/// A layer and its packed forms. Which form is best depends on the shape, so each is packed when a
/// plan first needs it. The plain weights are let go once a packed form can give them back.
class Convolution {
 public:
  Convolution(const ConvLayer& layer, const Binder& op)
      : kernels_(op.kernels()),
        pool_(op.pool()),
        candidates_(algorithms_for(layer, kernels_)),
        may_be_absorbed_(op.may_be_absorbed() && InvertedResidual::may_pay(kernels_) &&
                         InvertedResidual::can_absorb(layer, kernels_)),
        layer_(layer.without_weights()),
        weight_(layer.weight) {}

  StagePlan plan(const Planned& input, const Shape& shape, const ConvProblem& problem) {
    StagePlan plan{.result = {shape},
                   .macs = element_count(shape) * std::min(layer_.depth(), int64_t{1} << 26),
                   .make_job = [this, problem] { return make_job(problem); }};
    if (!absorb(input.maker.get(), problem, plan) && may_be_absorbed_)
      plan.result.maker = std::make_shared<Maker>(this, problem.in, input.maker);
    return plan;
  }

 private:
  static Convolution* made_by(const Maker* maker) {
    const auto* conv = maker ? std::get_if<Convolution*>(&maker->how) : nullptr;
    return conv ? *conv : nullptr;
  }

  /// Where this layer ends an inverted residual, makes `plan` that of the whole block.
  bool absorb(const Maker* last, ConvProblem problem, StagePlan& plan) {
    Convolution* const depthwise = made_by(last);
    Convolution* const expansion = depthwise ? made_by(last->input.get()) : nullptr;
    if (!expansion) return false;
    const Maker& first = *last->input;
    problem.in = first.in;
    InvertedResidual::Layers layers{{}, expansion->layer_, depthwise->layer_, layer_};
    const auto* quantization =
        first.input ? std::get_if<ImageQuantization>(&first.input->how) : nullptr;
    if (quantization && kernels_.stem_windows && !is_pointwise(layers.expansion.window))
      layers.quantization = *quantization;
    if (!InvertedResidual::can_run(layers, problem, kernels_) ||
        !InvertedResidual::pays(layers, problem, kernels_)) {
      return false;
    }
    plan.absorbed = layers.quantization ? 3 : 2;
    plan.make_job = [=, this, of_stem = layers.quantization] {
      return packed_block(of_stem, *expansion, *depthwise).plan(problem);
    };
    return true;
  }

  Job make_job(const ConvProblem& problem) {
    const ConvAlgorithm& algorithm = choose_algorithm(candidates_, layer_, problem.out, kernels_);
    const PackedConv& dense = packed(algorithm);
    Job job = dense.plan(problem);
    const auto density = break_even_density(layer_, problem, algorithm, kernels_);
    if (!density) return job;
    // Beside transformed weights, direct's form takes the place of the plain ones.
    const WeightWords words = *(dense.weight_words() ? dense : packed(kDirectConv)).weight_words();
    return sparse_up_to(*density, plan_sparse(layer_, words, problem, kernels_), std::move(job),
                        problem.in.size(), kernels_);
  }

  const PackedConv& packed(const ConvAlgorithm& algorithm) {
    const std::scoped_lock lock(mutex_);
    auto& form = packed_[&algorithm];
    if (form) return *form;
    const ConvLayer layer = with_weights();
    form = algorithm.pack(layer, kernels_, pool_);
    if (candidates_.size() == 1 || (algorithm.unpack && layer.groups == 1)) {
      unpack_ = [&algorithm, &form] { return algorithm.unpack(*form); };
      weight_ = {};
    }
    return *form;
  }

  const InvertedResidual& packed_block(std::optional<ImageQuantization> quantization,
                                       Convolution& expansion, Convolution& depthwise) {
    const auto whole = [](Convolution& maker) {
      const std::scoped_lock lock(maker.mutex_);  // A maker never locks its reader.
      return maker.with_weights();
    };
    const std::scoped_lock lock(mutex_);
    if (!block_)
      block_.emplace(InvertedResidual::Layers{quantization, whole(expansion), whole(depthwise),
                                              with_weights()},
                     kernels_, pool_);
    return *block_;
  }

  ConvLayer with_weights() const {
    ConvLayer layer = layer_;
    layer.weight = unpack_ ? unpack_() : weight_;
    return layer;
  }

  const Kernels& kernels_;
  WeightPool& pool_;
  std::vector<const ConvAlgorithm*> candidates_;
  bool may_be_absorbed_;  ///< The schedule allows it, and an inverted residual could take it.
  ConvLayer layer_;
  ForkSafeMutex mutex_;
  Tensor weight_;
  std::function<Tensor()> unpack_;
  std::map<const ConvAlgorithm*, std::unique_ptr<PackedConv>> packed_;
  std::optional<InvertedResidual> block_;  ///< The one that this layer ends.
};

namespace {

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
  layer.epilogue.post_ops = op.read_post_ops();
  layer.output_stride = op.output_stride();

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
  const auto attributes = op.as<attrs::Conv>();
  if (attributes.transposed) fail("a transposed convolution must be split first");
  attributes.shape(Shape(4, kDynamic), weight);  // Checks the attributes.
  layer.window = attributes.window(weight);
  layer.groups = attributes.groups;
  const auto conv = std::make_shared<Convolution>(layer, op);
  return [=](std::span<const Planned> in, int64_t threads) {
    const Shape shape = attributes.shape(in[0].shape, weight);
    common_shape(shape, in.size() > 1 ? in[1].shape : shape);
    return conv->plan(in[0], shape, {Image::of(in[0].shape), Image::of(shape), threads});
  };
}

Planner bind_linear(Binder& op) {
  if (op.type(0).is_per_token()) return bind_token_linear(op);
  if (op.read_plain(0).rank() < 2) op.mix_samples();
  ConvLayer layer = read_layer(op, 2);
  const Shape weight = layer.weight.shape();
  layer.weight = layer.weight.reshaped({weight[0], weight[1], 1, 1});
  const auto conv = std::make_shared<Convolution>(layer, op);
  return [=](std::span<const Planned> in, int64_t threads) {
    const Shape shape = linear_shape(in[0].shape, weight);
    common_shape(shape, in.size() > 1 ? in[1].shape : shape);
    const int64_t rows = element_count(shape) / weight[0];
    return conv->plan(in[0], shape, {{rows, 1, 1, weight[1]}, {rows, 1, 1, weight[0]}, threads});
  };
}

}  // namespace qatc::runtime
