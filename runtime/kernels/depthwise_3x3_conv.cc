// The 3x3 depthwise convolution of simd/depthwise_3x3.h, which reads its input in place.
#include "runtime/kernels/depthwise_3x3_weights.h"

namespace qatc::runtime {
namespace {

/// The first channel of each block, if the last block ends at the last channel. So two may overlap.
Ints overlapping_blocks(int64_t channels, int64_t block) {
  Ints firsts;
  for (int64_t c = 0; c < channels; c += block) firsts.push_back(std::min(c, channels - block));
  return firsts;
}

int64_t block_of(const Kernels& kernels) { return 4 * kernels.lanes; }

class Depthwise3x3Conv final : public PackedConv {
 public:
  Depthwise3x3Conv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer),
        kernels_(kernels),
        final_table_(layer_, kernels),
        weights_(layer_, overlapping_blocks(layer.outputs(), block_of(kernels)), kernels, pool),
        padding_(layer.outputs(), layer.input_zero_point) {
    layer_ = layer_.without_weights();
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    const Split rows = depthwise_3x3_bands(problem);
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      const int64_t pixel = (image * out.height + range.begin) * out.width;
      const Destination to = weights_.terms.destination(task, pixel, {0, out.channels}, 0);
      kernels_.depthwise_3x3({.input = task.in<uint8_t>() + image * in.plane(),
                              .padding = padding_.data(),
                              .height = in.height,
                              .width = in.width,
                              .stride = layer_.window.stride[0],
                              .margin = layer_.window.padding,
                              .first_row = range.begin,
                              .end_row = range.end,
                              .out_width = out.width,
                              .weights = weights_.bytes.get(),
                              .out = to});
      final_table_.apply(to, {0, range.size() * out.width});
    };
    return {"depthwise_3x3",
            out.batch * rows.parts(),
            0,
            run,
            {Product::PairSafeBytes, out.pixels() * weights_.slots * 12}};
  }

 private:
  ConvLayer layer_;
  const Kernels& kernels_;
  FinalTable final_table_;
  Depthwise3x3Weights weights_;
  std::vector<uint8_t> padding_;
};

bool has_safe_pairs(const ConvLayer& layer) {
  const auto weights = layer.weight.values<int8_t>();
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    if (!is_pair_safe(weights.subspan(9 * c, 8))) return false;
  }
  return true;
}

/// The kernel has no code for post-ops. With a dot product, the sliding one is always faster.
bool fits_3x3(const ConvLayer& layer, const Kernels& kernels) {
  const size_t done_apart = FinalTable::takes_from(layer.epilogue, kernels) ? 1 : 0;
  return !kernels.has_dot_product && is_depthwise_3x3(layer) &&
         layer.outputs() >= block_of(kernels) && layer.epilogue.post_ops.size() == done_apart &&
         has_safe_pairs(layer);
}

/// In the units of the general kernel, which takes 36 for an output.
double cost_3x3(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  const int64_t each = layer.window.stride[0] == 1 ? 27 : 30;
  return static_cast<double>(out.pixels() * round_up(out.channels, block_of(kernels)) * each);
}

}  // namespace

constexpr ConvAlgorithm kDepthwise3x3Conv = {"depthwise_3x3", fits_3x3, cost_3x3,
                                             pack_as<Depthwise3x3Conv>};

}  // namespace qatc::runtime
