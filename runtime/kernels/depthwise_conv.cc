// A convolution with one input and one output in each group.
#include <numeric>

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// How many neighbouring pixels fill whole blocks. Where their windows are neighbours too, the
/// kernel takes them as one pixel with that many times the channels.
int64_t pixels_at_once(const ConvLayer& layer, int64_t block) {
  constexpr int64_t kMost = 4;
  const int64_t pixels = block / std::gcd(block, layer.outputs());
  const bool are_dense = layer.window.stride[1] == 1 && layer.stride() == layer.outputs();
  return are_dense && pixels <= kMost ? pixels : 1;
}

class DepthwiseConv final : public PackedConv {
 public:
  DepthwiseConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer),
        kernels_(kernels),
        final_table_(layer_, kernels),
        block_(4 * kernels.lanes),
        quads_(ceil_div(layer.window.taps(), 4)),
        pixels_(pixels_at_once(layer, block_)),
        weights_(DType::I8, {round_up(pixels_ * layer.outputs(), block_), quads_, 4},
                 pool.take(round_up(pixels_ * layer.outputs(), block_) * quads_ * 4)),
        terms_(layer_, kernels.input_offset, pixels_ * layer.outputs(), kernels,
               [this](int64_t c) { return slot(c); }) {
    const auto from = layer.weight.values<int8_t>();
    const auto to = weights_.values<int8_t>();
    const int64_t taps = layer.window.taps();
    for (int64_t c = 0; c < pixels_ * layer.outputs(); ++c) {
      const int64_t own = c % layer.outputs();
      terms_.repeat(slot(own), slot(c));
      for (int64_t t = 0; t < taps; ++t)
        to[((c / block_ * quads_ + t / 4) * block_ + lane(c)) * 4 + t % 4] = from[own * taps + t];
    }
    product_ = product_for(to, kernels);
    layer_ = layer_.without_weights();
  }

  Job plan(const ConvProblem& problem) const override {
    const Image out = problem.out;
    const Window& window = layer_.window;
    const Band band(layer_, problem.in);
    const Split rows = band.split(problem);
    std::vector<int32_t> offsets(4 * quads_);
    for (int64_t t = 0; t < window.taps(); ++t) {
      offsets[t] = band.offset(t / window.kernel[1], t % window.kernel[1]);
    }
    const int64_t together = out.width % pixels_ == 0 ? pixels_ : 1;
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      const int64_t pixel = (image * out.height + range.begin) * out.width;
      band.copy(task.inputs[0], image, range, task.scratch);
      Destination to = terms_.destination(task, pixel, {0, together * out.channels}, 0);
      to.stride *= together;
      to.residual_stride *= together;
      kernels_.depthwise({.product = product_,
                          .input = as<uint8_t>(task.scratch),
                          .rows = range.size(),
                          .columns = out.width / together,
                          .row_step = window.stride[0] * band.row_bytes(),
                          .column_step = together * window.stride[1] * band.pixel_bytes(),
                          .offsets = offsets.data(),
                          .taps = window.taps(),
                          .side = window.kernel[0] == window.kernel[1] ? window.kernel[0] : 0,
                          .weights = weights_.data(),
                          .out = to});
      final_table_.apply(to, {0, range.size() * out.width / together});
    };
    return {widens(product_, kernels_) ? "depthwise_widening" : "depthwise",
            out.batch * rows.parts(),
            band.bytes(rows.largest()),
            run,
            {product_, out.size() * quads_ * 4}};
  }

 private:
  int64_t lane(int64_t channel) const { return depthwise_slot(channel % block_, kernels_.lanes); }
  int64_t slot(int64_t channel) const { return channel / block_ * block_ + lane(channel); }

  ConvLayer layer_;
  const Kernels& kernels_;
  FinalTable final_table_;
  int64_t block_;
  int64_t quads_;
  int64_t pixels_;
  Tensor weights_;
  ChannelTerms terms_;
  Product product_;
};

/// Interleaving a word costs about twice what multiplying it does.
double depthwise_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  const int64_t block = 4 * kernels.lanes;
  const int64_t slots =
      pixels_at_once(layer, block) > 1 ? out.channels : round_up(out.channels, block);
  return static_cast<double>(out.pixels() * slots * 3 * round_up(layer.window.taps(), 4));
}

}  // namespace

constexpr ConvAlgorithm kDepthwiseConv = {
    "depthwise", [](const ConvLayer& layer, const Kernels&) { return is_depthwise(layer); },
    depthwise_cost, pack_as<DepthwiseConv>};

}  // namespace qatc::runtime
