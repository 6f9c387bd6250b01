// A convolution on RGB, as a matrix product without empty bytes in its words. A row of a 3x3 window
// has 9 bytes, so in place the window takes 9 words. Here the rows that an output row reads are
// first *stacked*: interleaved pixel by pixel. The window is then 27 bytes in a run, or 7 words.
#include <cstring>

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

constexpr int64_t kColours = 3;
constexpr int64_t kMostRows = 7;

class StackedConv final : public PackedConv {
 public:
  StackedConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer),
        kernels_(kernels),
        final_table_(layer_, kernels),
        words_(ceil_div(layer.depth(), 4)),
        weights_(pool.take(round_up(layer.outputs(), kernels.lanes) * words_ * 4)),
        terms_(layer_, kernels.input_offset, round_up(layer.outputs(), kernels.lanes), kernels,
               std::identity()) {
    pack_rows(stacked_weight(), kernels, weights_.get());
    layer_ = layer_.without_weights();
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    // A band's stacks stay in the second-level cache. Shorter bands cost more than they save.
    constexpr int64_t kBandBytes = 64 << 10;
    const int64_t band_rows = std::max<int64_t>(kBandBytes / row_bytes(in), 1);
    const Split rows(out.height, balance(ceil_div(out.height, band_rows), out.batch, threads));
    const int64_t band_bytes = rows.largest() * row_bytes(in) + Band::kSlack;
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      auto* const band = as<uint8_t>(task.scratch);
      stack(task.in<uint8_t>() + image * in.plane(), in, range, band, band + band_bytes);
      multiply(task, problem, (image * out.height + range.begin) * out.width, range.size());
    };
    return {"direct_stacked",
            out.batch * rows.parts(),
            band_bytes + in.row(),
            run,
            {Product::AnyBytes, out.size() * words_ * 4}};
  }

 private:
  int64_t height() const { return layer_.window.kernel[0]; }
  int64_t stack_bytes() const { return height() * kColours; }
  int64_t row_bytes(const Image& in) const {
    return element_count({{in.width + 2 * layer_.window.padding[1], stack_bytes()}});
  }

  /// A row for each output, in the order [column][row][colour].
  Tensor stacked_weight() const {
    const int64_t width = layer_.window.kernel[1];
    Tensor stacked(DType::I8, {layer_.outputs(), layer_.depth()});
    const std::byte* from = layer_.weight.data();
    for (int64_t c = 0; c < layer_.outputs(); ++c) {
      for (int64_t i = 0; i < layer_.depth(); ++i) {
        const int64_t at =
            i % width * stack_bytes() + i / width % height() * kColours + i / (width * height());
        stacked.data()[c * layer_.depth() + at] = *from++;
      }
    }
    return stacked;
  }

  /// `blank` is room for one row of the image.
  void stack(const uint8_t* image, const Image& in, Range out_rows, uint8_t* to,
             uint8_t* blank) const {
    const Window& window = layer_.window;
    const int64_t margin = window.padding[1] * stack_bytes();
    const int64_t inner = in.width * stack_bytes();
    std::memset(blank, layer_.input_zero_point, in.row());
    std::memset(to, layer_.input_zero_point, margin);
    for (int64_t row = out_rows.begin; row < out_rows.end; ++row, to += inner + 2 * margin) {
      std::array<const uint8_t*, kMostRows> rows{};
      for (int64_t i = 0; i < height(); ++i) {
        const int64_t y = row * window.stride[0] - window.padding[0] + i * window.dilation[0];
        rows[i] = y >= 0 && y < in.height ? image + y * in.row() : blank;
      }
      kernels_.stack_rows(std::span(rows).first(height()), in.width, to + margin);
      // This row's right margin, and the left one of the next.
      const int64_t margins = row + 1 < out_rows.end ? 2 * margin : margin;
      std::memset(to + margin + inner, layer_.input_zero_point, margins);
    }
  }

  void multiply(const Task& task, const ConvProblem& problem, int64_t pixel, int64_t rows) const {
    const Segment segment{0, 0, static_cast<int32_t>(words_)};
    const Region region{0, 0, rows, problem.out.width, {&segment, 1}, words_};
    const Destination to = terms_.destination(task, pixel, {0, layer_.outputs()}, 0);
    kernels_.gemm({.product = Product::AnyBytes,
                   .input = task.scratch,
                   .regions = {&region, 1},
                   .row_step = row_bytes(problem.in),
                   .column_step = layer_.window.stride[1] * stack_bytes(),
                   .out_width = problem.out.width,
                   .words = words_,
                   .weights = weights_.get(),
                   .out = to,
                   .may_pipeline = kernels_.has_spare_adders});
    final_table_.apply(to, {0, rows * problem.out.width});
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  FinalTable final_table_;
  int64_t words_;
  Buffer weights_;
  ChannelTerms terms_;
};

/// Only a dot product is exact for any pairs of weights. Tiles take words by the sixteen.
bool can_stack(const ConvLayer& layer, const Kernels& kernels) {
  const Window& window = layer.window;
  return kernels.has_wide_dot_product() && !kernels.has_tiles && !layer.is_float() &&
         layer.groups == 1 && layer.group_inputs() == kColours && window.dilation[1] == 1 &&
         (window.kernel[0] == 3 || window.kernel[0] == kMostRows);
}

double stacked_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  // On Zen 5, each row of each stack takes as long as 32 multiplications.
  const int64_t stacking = layer.window.stride[1] * layer.window.kernel[0] * 32;
  const int64_t weights = round_up(layer.outputs(), kernels.lanes) * round_up(layer.depth(), 4);
  return static_cast<double>(out.pixels()) * static_cast<double>(weights + stacking);
}

}  // namespace

constexpr ConvAlgorithm kStackedConv = {"direct_stacked", can_stack, stacked_cost,
                                        pack_as<StackedConv>};

}  // namespace qatc::runtime
