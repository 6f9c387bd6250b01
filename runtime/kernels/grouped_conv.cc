// A convolution in narrow groups, as in ResNeXt and RegNet; see simd/grouped.h.
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

int64_t padded_channels(const ConvLayer& layer, const Kernels& kernels) {
  return round_up(layer.outputs(), 4 * kernels.lanes);
}

class GroupedConv final : public PackedConv {
 public:
  GroupedConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer),
        kernels_(kernels),
        final_table_(layer_, kernels),
        block_(4 * kernels.lanes),
        weights_(DType::I8, {padded_channels(layer, kernels), layer.depth()},
                 pool.take(padded_channels(layer, kernels) * layer.depth())),
        terms_(layer_, kernels.input_offset, layer.outputs(), kernels, [this](int64_t c) {
          return c / block_ * block_ + depthwise_slot(c % block_, kernels_.lanes);
        }) {
    pack();
    product_ = product_for(weights_.values<int8_t>(), kernels);
    layer_ = layer_.without_weights();
  }

  Job plan(const ConvProblem& problem) const override {
    const Image out = problem.out;
    const Window& window = layer_.window;
    const Band band(layer_, problem.in);
    const int64_t row_step = window.stride[0] * band.row_bytes();
    constexpr int64_t kBandBytes = 96 << 10;
    const int64_t band_rows = std::max<int64_t>(kBandBytes / row_step, 4);
    const Split rows(out.height,
                     balance(ceil_div(out.height, band_rows), out.batch, problem.threads));
    Ints windows(rows.largest() * out.width);
    for (int64_t i = 0; i < std::ssize(windows); ++i)
      windows[i] = i / out.width * row_step + i % out.width * window.stride[1] * band.pixel_bytes();
    Ints taps(window.taps());
    for (int64_t t = 0; t < window.taps(); ++t)
      taps[t] = band.offset(t / window.kernel[1], t % window.kernel[1]);

    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      const int64_t pixels = range.size() * out.width;
      band.copy(task.inputs[0], image, range, task.scratch);
      const Destination to = terms_.destination(
          task, (image * out.height + range.begin) * out.width, {0, out.channels}, 0);
      kernels_.grouped({.product = product_,
                        .input = as<uint8_t>(task.scratch),
                        .windows = std::span(windows).first(pixels),
                        .taps = taps,
                        .group_words = layer_.group_inputs() / 4,
                        .weights = weights_.data(),
                        .out = to});
      final_table_.apply(to, {0, pixels});
    };
    return {widens(product_, kernels_) ? "grouped_widening" : "grouped",
            out.batch * rows.parts(),
            band.bytes(rows.largest()),
            run,
            {product_, out.size() * layer_.depth()}};
  }

 private:
  void pack() {
    const int8_t* from = layer_.weight.values<int8_t>().data();
    const auto to = weights_.values<int8_t>();
    const int64_t taps = layer_.window.taps();
    const int64_t words = layer_.group_inputs() / 4;
    for (int64_t c = 0; c < layer_.outputs(); ++c) {
      const int64_t lane = c % block_ / 4;
      for (int64_t input = 0; input < layer_.group_inputs(); ++input) {
        // After this many rotations, the lane holds the input's word.
        const int64_t rotations = (input / 4 + words - lane % words) % words;
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t vector = ((c / block_ * taps + tap) * words + rotations) * 4 + c % 4;
          to[vector * block_ + lane * 4 + input % 4] = *from++;
        }
      }
    }
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  FinalTable final_table_;
  int64_t block_;
  Tensor weights_;
  ChannelTerms terms_;
  Product product_;
};

/// A group must fill its share of a 128-bit lane, since the rotation stays inside one.
bool has_narrow_groups(const ConvLayer& layer, const Kernels&) {
  const int64_t width = layer.group_inputs();
  return !layer.is_float() && layer.groups > 1 && layer.group_outputs() == width &&
         (width == 4 || width == 8 || width == 16);
}

/// The rotations and the transposition cost about a tenth of the products.
double grouped_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  return 1.1 * static_cast<double>(padded_channels(layer, kernels) * layer.depth()) *
         std::max(static_cast<double>(out.pixels()), cost_of_reading(1, kernels));
}

}  // namespace

constexpr ConvAlgorithm kGroupedConv = {"grouped", has_narrow_groups, grouped_cost,
                                        pack_as<GroupedConv>};

}  // namespace qatc::runtime
