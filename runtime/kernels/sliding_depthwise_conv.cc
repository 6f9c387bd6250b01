// A depthwise convolution whose words are four rows of one column; see simd/sliding_depthwise.h.
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// Two output rows share their words where the second's taps are the first's, one further down.
int64_t rows_at_once(const Window& window) {
  return window.stride[0] == window.dilation[0] ? 2 : 1;
}

/// How many words cover the input rows of those.
int64_t quads(const Window& window) {
  return ceil_div(window.kernel[0] + rows_at_once(window) - 1, 4);
}

class SlidingDepthwiseConv final : public PackedConv {
 public:
  SlidingDepthwiseConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer.without_weights()),
        kernels_(kernels),
        block_(4 * kernels.lanes),
        rows_(rows_at_once(layer.window)),
        taps_(quads(layer.window) * layer.window.kernel[1]),
        weights_(pool.take(round_up(layer.outputs(), block_) * taps_ * rows_ * 4)),
        terms_(layer, kernels.input_offset, round_up(layer.outputs(), block_), kernels,
               [this](int64_t c) { return slot(c); }) {
    const int64_t whole = sliding_whole_channels(layer.outputs(), kernels.lanes);
    const int8_t* from = layer.weight.values<int8_t>().data();
    for (int64_t c = 0; c < layer.outputs(); ++c, from += layer.window.taps()) {
      pack(from, slot(c));
      if (c < whole) continue;
      pack(from, slot(c + block_ / 2));
      terms_.repeat(slot(c), slot(c + block_ / 2));
    }
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    const Window& window = layer_.window;
    const int64_t word_bytes = 4 * block_;
    // The strip of words for one run of outputs stays in the first-level cache.
    constexpr int64_t kStripBytes = 12 << 10;
    const int64_t longest =
        std::max<int64_t>(kStripBytes / (word_bytes * quads(window) * window.stride[1]), 8);
    const int64_t run = Split(out.width, ceil_div(out.width, longest), 8).largest();
    const int64_t columns = (run - 1) * window.stride[1] + window.reach(1);
    const int64_t strip_bytes = element_count({{quads(window), columns, word_bytes}});
    if (strip_bytes > INT32_MAX) fail("one of its windows spans more than 2 GB");
    std::vector<int32_t> offsets(taps_);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t column =
          tap / window.kernel[1] * columns + tap % window.kernel[1] * window.dilation[1];
      offsets[tap] = static_cast<int32_t>(column * word_bytes);
    }
    const Split bands(out.height, balance(1, out.batch, threads), rows_);
    const auto work = [=, this](const Task& task) {
      const int64_t image = task.index / bands.parts();
      const Range rows = bands[task.index % bands.parts()];
      kernels_.sliding_depthwise(
          {.input = task.in<uint8_t>() + image * in.plane(),
           .height = in.height,
           .width = in.width,
           .channels = in.channels,
           .padding = static_cast<uint8_t>(layer_.input_zero_point),
           .stride = layer_.window.stride,
           .dilation = layer_.window.dilation,
           .margin = layer_.window.padding,
           .first_row = rows.begin,
           .end_row = rows.end,
           .out_width = out.width,
           .rows_at_once = rows_,
           .run = run,
           .strip = task.scratch,
           .quads = quads(layer_.window),
           .strip_columns = columns,
           .offsets = offsets.data(),
           .taps = taps_,
           .weights = weights_.get(),
           .out = terms_.destination(task, image * out.height * out.width, {0, out.channels}, 0)});
    };
    return {"depthwise_sliding",
            out.batch * bands.parts(),
            strip_bytes,
            work,
            {Product::AnyBytes, out.size() * taps_ * 4}};
  }

 private:
  int64_t slot(int64_t channel) const {
    return channel / block_ * block_ + depthwise_slot(channel % block_, kernels_.lanes);
  }

  /// One channel's weights. Each output row has them one byte further on.
  void pack(const int8_t* from, int64_t to) {
    const int64_t width = layer_.window.kernel[1];
    const int64_t lanes = kernels_.lanes;
    for (int64_t tap = 0; tap < layer_.window.taps(); ++tap) {
      for (int64_t row = 0; row < rows_; ++row) {
        const int64_t y = tap / width + row;
        const int64_t word = to / block_ * taps_ + y / 4 * width + tap % width;
        const int64_t vector = (4 * word + to % block_ / lanes) * rows_ + row;
        as<int8_t>(weights_.get())[(vector * lanes + to % lanes) * 4 + y % 4] = from[tap];
      }
    }
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  int64_t block_, rows_, taps_;
  Buffer weights_;
  ChannelTerms terms_;
};

bool can_slide(const ConvLayer& layer, const Kernels& kernels) {
  // Its pairs of weights are not those that the compiler made safe, so it needs the dot product.
  return is_depthwise(layer) && kernels.has_dot_product;
}

double sliding_cost(const ConvLayer& layer, const Image& out, const Kernels& /*kernels*/) {
  const Window& window = layer.window;
  const int64_t interleaved = window.stride[1] * 2 / rows_at_once(window);
  return static_cast<double>(out.size() * 4 * quads(window) * (window.kernel[1] + interleaved));
}

}  // namespace

constexpr ConvAlgorithm kSlidingDepthwiseConv = {"depthwise_sliding", can_slide, sliding_cost,
                                                 pack_as<SlidingDepthwiseConv>};

}  // namespace qatc::runtime
