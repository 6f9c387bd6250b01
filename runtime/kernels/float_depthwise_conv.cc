// A float convolution with one input and one output in each group. Such layers are often the
// worst in int8, and so the first to be kept in float.
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

class FloatDepthwiseConv final : public PackedConv {
 public:
  FloatDepthwiseConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer.without_weights()), kernels_(kernels) {
    constexpr int64_t kBlock = FloatDepthwiseArgs::kBlock;
    const int64_t taps = layer.window.taps();
    const Shape shape = {ceil_div(layer.outputs(), kBlock), 1 + taps, kBlock};
    terms_ = Tensor(DType::F32, shape, pool.take(element_count(shape) * size_of(DType::F32)));
    for (int64_t c = 0; c < layer.outputs(); ++c) {
      float* own = &terms_.values<float>()[c / kBlock * (1 + taps) * kBlock + c % kBlock];
      own[0] = layer.bias.values<float>()[c];
      for (int64_t t = 0; t < taps; ++t)
        own[(1 + t) * kBlock] = layer.weight.values<float>()[c * taps + t];
    }
  }

  Job plan(const ConvProblem& problem) const override {
    const Image out = problem.out;
    const Window& window = layer_.window;
    const Band band(layer_, problem.in);
    const Split rows = band.split(problem);
    Ints taps(window.taps());
    for (int64_t t = 0; t < window.taps(); ++t)
      taps[t] = band.offset(t / window.kernel[1], t % window.kernel[1]) / size_of(DType::F32);
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      band.copy(task.inputs[0], image, range, task.scratch);
      for (int64_t y = 0; y < range.size(); ++y) {
        kernels_.float_depthwise(
            {.windows = {as<float>(task.scratch + y * window.stride[0] * band.row_bytes()),
                         window.stride[1] * out.channels},
             .count = out.width,
             .channels = out.channels,
             .taps = taps,
             .terms = as<float>(terms_.data()),
             .interval = layer_.epilogue.interval,
             .out = {task.out<float>() +
                         (image * out.height + range.begin + y) * out.width * layer_.stride(),
                     layer_.stride()}});
      }
    };
    return {"depthwise_float",
            out.batch * rows.parts(),
            band.bytes(rows.largest()),
            run,
            {Product::Floats, out.size() * window.taps()}};
  }

 private:
  ConvLayer layer_;
  const Kernels& kernels_;
  Tensor terms_;
};

bool can_run(const ConvLayer& layer, const Kernels& /*kernels*/) {
  return layer.is_float() && layer.group_inputs() == 1 && layer.group_outputs() == 1;
}

/// A float product costs as much as a word of four bytes.
double cost(const ConvLayer& layer, const Image& out, const Kernels& /*kernels*/) {
  const int64_t slots = round_up(out.channels, FloatDepthwiseArgs::kBlock);
  return static_cast<double>(out.pixels() * slots * 4 * layer.window.taps());
}

}  // namespace

constexpr ConvAlgorithm kFloatDepthwiseConv = {"depthwise_float", can_run, cost,
                                               pack_as<FloatDepthwiseConv>};

}  // namespace qatc::runtime
