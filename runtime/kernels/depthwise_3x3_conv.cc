// The 3x3 depthwise convolution of simd/depthwise_3x3.h, which reads its input in place.
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// The byte of its row's word that each tap has. Taps 2i and 2i + 1 are a safe pair, so the middle
/// tap joins its left neighbour in the outer rows, and its right one in the middle row.
constexpr int64_t kByteOfTap[9] = {0, 1, 3, 0, 2, 3, 0, 1, 3};

int64_t block_of(const Kernels& kernels) { return 4 * kernels.lanes; }

class Depthwise3x3Conv final : public PackedConv {
 public:
  Depthwise3x3Conv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer),
        kernels_(kernels),
        final_table_(layer_, kernels),
        block_(block_of(kernels)),
        slots_(round_up(layer.outputs(), block_)),
        weights_(pool.take(12 * slots_)),
        padding_(layer.outputs(), layer.input_zero_point),
        terms_(layer_, kernels.input_offset, slots_, kernels,
               [this](int64_t c) { return slot(c / block_ * block_, c); }) {
    for (int64_t first = 0; first < slots_; first += block_) {
      for (int64_t c = first_channel(first); c < first_channel(first) + block_; ++c) {
        terms_.repeat(slot(c / block_ * block_, c), slot(first, c));
        for (int64_t t = 0; t < 9; ++t) {
          const int64_t word = 2 * first + t / 3 * block_ + slot(first, c);
          weights_.get()[4 * word + kByteOfTap[t]] = layer.weight.data()[9 * c + t];
        }
      }
    }
    layer_ = layer_.without_weights();
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    // The kernel goes down a band and then across, so the CPU must follow one stream for each row.
    constexpr int64_t kMostRows = 14;
    const Split rows(out.height, balance(ceil_div(out.height, kMostRows), out.batch, threads));
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      const int64_t pixel = (image * out.height + range.begin) * out.width;
      const Destination to = terms_.destination(task, pixel, {0, out.channels}, 0);
      kernels_.depthwise_3x3({.input = task.in<uint8_t>() + image * in.plane(),
                              .padding = padding_.data(),
                              .height = in.height,
                              .width = in.width,
                              .stride = layer_.window.stride[0],
                              .margin = layer_.window.padding,
                              .first_row = range.begin,
                              .end_row = range.end,
                              .out_width = out.width,
                              .weights = weights_.get(),
                              .out = to});
      final_table_.apply(to, {0, range.size() * out.width});
    };
    return {"depthwise_3x3",
            out.batch * rows.parts(),
            0,
            run,
            {Product::PairSafeBytes, out.pixels() * slots_ * 12}};
  }

 private:
  /// Of the block whose slots start at `first`.
  int64_t first_channel(int64_t first) const { return std::min(first, layer_.outputs() - block_); }
  int64_t slot(int64_t first, int64_t channel) const {
    return first + depthwise_slot(channel - first_channel(first), kernels_.lanes);
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  FinalTable final_table_;
  int64_t block_, slots_;
  Buffer weights_;
  std::vector<uint8_t> padding_;
  ChannelTerms terms_;
};

bool has_safe_pairs(const ConvLayer& layer) {
  const auto weights = layer.weight.values<int8_t>();
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    if (!is_pair_safe(weights.subspan(9 * c, 8))) return false;
  }
  return true;
}

/// The kernel has code for the plainest epilogue alone.
bool has_plain_epilogue(const ConvLayer& layer, const Kernels& kernels) {
  const Epilogue& epilogue = layer.epilogue;
  const size_t done_apart = FinalTable::takes_from(epilogue, kernels) ? 1 : 0;
  return epilogue.kind == Epilogue::Kind::Quantized && epilogue.post_ops.size() == done_apart &&
         layer.shrinks();
}

bool fits_3x3(const ConvLayer& layer, const Kernels& kernels) {
  const Window& window = layer.window;
  return is_depthwise(layer) && window.kernel == Pair{3, 3} && window.dilation == Pair{1, 1} &&
         (window.stride == Pair{1, 1} || window.stride == Pair{2, 2}) &&
         layer.outputs() >= block_of(kernels) && has_plain_epilogue(layer, kernels) &&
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
