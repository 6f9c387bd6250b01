// Convolution as its definition reads.
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// Integer sums are taken in uint32, which wraps as the vector instructions do.
template <class Input, class Weight, class Bias, class Sum>
class ReferenceConv final : public PackedConv {
 public:
  explicit ReferenceConv(const ConvLayer& layer)
      : layer_(layer.without_weights()), weights_(layer.weight.size()) {
    const auto source = layer.weight.values<Weight>();
    const int64_t taps = layer.window.taps();
    const int64_t inputs = layer.group_inputs();
    for (int64_t i = 0; i < std::ssize(source); ++i) {
      weights_[(i / layer.depth() * taps + i % taps) * inputs + i / taps % inputs] = source[i];
    }
  }

  Job plan(const ConvProblem& problem) const override {
    const auto row = [this, problem](const Task& task) {
      const Image& out = problem.out;
      const Input* image = task.in<Input>() + task.index / out.height * problem.in.plane();
      for (int64_t i = 0; i < out.row(); ++i) {
        const int64_t c = i % out.channels;
        const Sum sum = accumulate(image, problem.in, task.index % out.height, i / out.channels, c);
        write(sum, c, task, task.index * out.width + i / out.channels);
      }
    };
    return {"reference", problem.out.batch * problem.out.height, 0, row};
  }

 private:
  Sum accumulate(const Input* image, const Image& in, int64_t out_y, int64_t out_x,
                 int64_t channel) const {
    const Window& window = layer_.window;
    const int64_t inputs = layer_.group_inputs();
    const auto zero = static_cast<Input>(layer_.input_zero_point);
    const Weight* weights = &weights_[channel * layer_.depth()];
    image += channel / layer_.group_outputs() * inputs;

    auto sum = static_cast<Sum>(layer_.bias.values<Bias>()[channel]);
    for (int64_t i = 0; i < window.kernel[0]; ++i) {
      for (int64_t j = 0; j < window.kernel[1]; ++j, weights += inputs) {
        const int64_t y = out_y * window.stride[0] + i * window.dilation[0] - window.padding[0];
        const int64_t x = out_x * window.stride[1] + j * window.dilation[1] - window.padding[1];
        const bool inside = y >= 0 && y < in.height && x >= 0 && x < in.width;
        for (int64_t c = 0; c < inputs; ++c) {
          const Input value = inside ? image[y * in.row() + x * in.channels + c] : zero;
          sum += (value - zero) * weights[c];
        }
      }
    }
    return sum;
  }

  void write(float sum, int64_t channel, const Task& task, int64_t pixel) const {
    task.out<float>()[pixel * layer_.stride() + channel] = layer_.epilogue.interval.clamp(sum);
  }

  void write(uint32_t sum, int64_t channel, const Task& task, int64_t pixel) const {
    const Epilogue& epilogue = layer_.epilogue;
    const float x = static_cast<float>(static_cast<int32_t>(sum)) * layer_.multipliers[channel];
    if (epilogue.kind == Epilogue::Kind::Float) return write(x, channel, task, pixel);
    const uint8_t residual =
        epilogue.has_residual() ? task.in<uint8_t>(1)[pixel * layer_.outputs() + channel] : 0;
    task.out<uint8_t>()[pixel * layer_.stride() + channel] = epilogue.narrow(x, residual);
  }

  ConvLayer layer_;
  std::vector<Weight> weights_;  // [out, height, width, in]
};

std::unique_ptr<PackedConv> pack(const ConvLayer& layer, const Kernels& /*kernels*/,
                                 WeightPool& /*pool*/) {
  if (layer.is_float()) return std::make_unique<ReferenceConv<float, float, float, float>>(layer);
  return std::make_unique<ReferenceConv<uint8_t, int8_t, int32_t, uint32_t>>(layer);
}

}  // namespace

constexpr ConvAlgorithm kReferenceConv = {
    "reference", [](const ConvLayer&, const Kernels&) { return true; },
    [](const ConvLayer&, const Image&, const Kernels&) { return 0.0; }, pack};

}  // namespace qatc::runtime
