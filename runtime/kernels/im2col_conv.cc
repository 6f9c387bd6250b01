// A convolution on few channels, as a matrix product without empty bytes in its words. A row of a
// 3x3 window on RGB has 9 bytes, so in place the window takes 9 words. Here its rows are first
// copied end to end, and take 7. They keep their order, and so their safe pairs. Windows above each
// other share the copies of their rows, as in Cho and Brand's MEC (2017).
#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

int64_t row_bytes(const ConvLayer& layer) { return layer.window.kernel[1] * layer.group_inputs(); }

class Im2colConv final : public PackedConv {
 public:
  Im2colConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer),
        kernels_(kernels),
        final_table_(layer_, kernels),
        weights_(layer, kernels, pool),
        terms_(layer_, kernels.input_offset, round_up(layer.outputs(), kernels.lanes), kernels,
               std::identity()) {
    layer_ = layer_.without_weights();
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    const Band band(layer_, in);
    // A band's copies stay in the second-level cache. Shorter bands cost more than they save.
    constexpr int64_t kBandBytes = 64 << 10;
    const int64_t copied_row = element_count({{out.width, row_bytes(layer_)}});
    const int64_t band_rows = ceil_div(ceil_div(kBandBytes, copied_row), layer_.window.stride[0]);
    const Split rows(out.height, balance(ceil_div(out.height, band_rows), out.batch, threads));
    const int64_t band_bytes = band.bytes(rows.largest());
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      band.copy(task.inputs[0], image, range, task.scratch);
      const Im2colArgs windows =
          band.windows(task.scratch, range.size(), out.width, task.scratch + band_bytes);
      kernels_.im2col(windows);
      multiply(windows, range.size(),
               terms_.destination(task, (image * out.height + range.begin) * out.width,
                                  {0, out.channels}, 0));
    };
    return {
        "direct_im2col",
        out.batch * rows.parts(),
        band_bytes + element_count({{band.in_rows(rows.largest()), copied_row}}) + kMostIm2colBytes,
        run,
        {weights_.product, out.size() * weights_.words * 4}};
  }

 private:
  void multiply(const Im2colArgs& windows, int64_t rows, const Destination& to) const {
    const Segment segment{0, 0, static_cast<int32_t>(weights_.words)};
    const Region region{0, 0, rows, windows.columns, {&segment, 1}, weights_.words};
    kernels_.gemm({.product = weights_.product,
                   .input = windows.out,
                   .regions = {&region, 1},
                   .row_step = layer_.window.stride[0] * windows.row_bytes,
                   .column_step = windows.rows * windows.row_bytes,
                   .out_width = windows.columns,
                   .words = weights_.words,
                   .weights = weights_.bytes.get(),
                   .out = to,
                   .may_pipeline = kernels_.has_spare_adders});
    final_table_.apply(to, {0, rows * windows.columns});
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  FinalTable final_table_;
  WindowWeights weights_;
  ChannelTerms terms_;
};

/// Tiles take words by the sixteen, so they would save none.
bool fits_im2col(const ConvLayer& layer, const Kernels& kernels) {
  return !kernels.has_tiles && !layer.is_float() && layer.groups == 1 &&
         layer.window.dilation == Pair{1, 1} && row_bytes(layer) <= kMostIm2colBytes;
}

double im2col_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  const auto weights =
      static_cast<double>(round_up(layer.outputs(), kernels.lanes) * round_up(layer.depth(), 4));
  // Copying a row takes as long as one multiplication of a vector.
  const auto copies = static_cast<double>(layer.window.stride[0] * 4 * kernels.lanes);
  const auto pixels = static_cast<double>(out.pixels());
  return weights * std::max(pixels, cost_of_reading(1, kernels)) + copies * pixels;
}

}  // namespace

constexpr ConvAlgorithm kIm2colConv = {"direct_im2col", fits_im2col, im2col_cost,
                                       pack_as<Im2colConv>};

}  // namespace qatc::runtime
