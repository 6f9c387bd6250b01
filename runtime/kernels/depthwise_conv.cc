// A convolution with one input and one output in each group.
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

class DepthwiseConv final : public PackedConv {
 public:
  DepthwiseConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer.without_weights()),
        kernels_(kernels),
        block_(4 * kernels.lanes),
        quads_(ceil_div(layer.window.taps(), 4)),
        weights_(DType::I8, {round_up(layer.outputs(), block_), quads_, 4},
                 pool.take(round_up(layer.outputs(), block_) * quads_ * 4)),
        terms_(layer, kernels.input_offset, layer.outputs(), kernels,
               [this](int64_t c) { return c / block_ * block_ + lane(c); }) {
    const auto from = layer.weight.values<int8_t>();
    const auto to = weights_.values<int8_t>();
    const int64_t taps = layer.window.taps();
    for (int64_t c = 0; c < layer.outputs(); ++c) {
      for (int64_t t = 0; t < taps; ++t) {
        to[((c / block_ * quads_ + t / 4) * block_ + lane(c)) * 4 + t % 4] = from[c * taps + t];
      }
    }
    product_ = product_for(to, kernels);
  }

  Job plan(const ConvProblem& problem) const override {
    const Image out = problem.out;
    const Window& window = layer_.window;
    const Band band(layer_, problem.in);
    constexpr int64_t kBandBytes = 96 << 10;
    const int64_t band_rows =
        std::max<int64_t>(kBandBytes / (window.stride[0] * band.row_bytes()), 4);
    const Split rows(out.height,
                     balance(ceil_div(out.height, band_rows), out.batch, problem.threads));
    std::vector<int32_t> offsets(4 * quads_);
    for (int64_t t = 0; t < window.taps(); ++t) {
      offsets[t] = band.offset(t / window.kernel[1], t % window.kernel[1]);
    }
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      const int64_t pixel = (image * out.height + range.begin) * out.width;
      band.copy(task.inputs[0], image, range, task.scratch);
      kernels_.depthwise({.product = product_,
                          .input = as<uint8_t>(task.scratch),
                          .rows = range.size(),
                          .columns = out.width,
                          .row_step = window.stride[0] * band.row_bytes(),
                          .column_step = window.stride[1] * band.pixel_bytes(),
                          .offsets = offsets.data(),
                          .taps = window.taps(),
                          .weights = weights_.data(),
                          .out = terms_.destination(task, pixel, {0, out.channels}, 0)});
    };
    return {widens(product_, kernels_) ? "depthwise_widening" : "depthwise",
            out.batch * rows.parts(),
            band.bytes(rows.largest()),
            run,
            {product_, out.size() * quads_ * 4}};
  }

 private:
  int64_t lane(int64_t channel) const { return depthwise_slot(channel % block_, kernels_.lanes); }

  ConvLayer layer_;
  const Kernels& kernels_;
  int64_t block_;
  int64_t quads_;
  Tensor weights_;
  ChannelTerms terms_;
  Product product_;
};

/// Interleaving a word costs about twice what multiplying it does.
double depthwise_cost(const ConvLayer& layer, const Image& out, const Kernels& /*kernels*/) {
  return static_cast<double>(out.size() * 3 * round_up(layer.window.taps(), 4));
}

}  // namespace

constexpr ConvAlgorithm kDepthwiseConv = {
    "depthwise", [](const ConvLayer& layer, const Kernels&) { return is_depthwise(layer); },
    depthwise_cost, pack_as<DepthwiseConv>};

}  // namespace qatc::runtime
