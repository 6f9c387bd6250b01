// A large kernel of stride 2 on RGB, with which ResNets begin; see simd/winograd_stem.h.
#include <cstring>

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// The weight transform of F(3,4), times 24. A row's magnitudes add up to at most 16, and only
/// taps that are all -128 reach 16 * 16 * 128, with the sign that int16 holds.
constexpr int32_t kWeightTransform[6][4] = {{6, 0, 0, 0}, {-4, -4, -4, -4}, {-4, 4, -4, 4},
                                            {1, 2, 4, 8}, {1, -2, 4, -8},   {0, 0, 0, 6}};

constexpr int64_t kCellChannels = 2 * kCellWords;
constexpr int64_t kCellRowBytes = kCellChannels / 2;

/// The cells that the tiles of so many outputs read, along one axis.
int64_t cells_for(int64_t outputs) { return round_up(outputs, 3) + 3; }

/// The channels that the kernel takes at a time.
int64_t block_of(const Kernels& kernels) {
  return kernels.has_few_registers() ? kernels.block : kernels.lanes;
}

class WinogradStemConv final : public PackedConv {
 public:
  WinogradStemConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer.without_weights()),
        kernels_(kernels),
        weights_(pool.take(round_up(layer.outputs(), block_of(kernels)) * 36 * kCellWords * 4)),
        terms_(layer, 0, layer.outputs(), kernels, [](int64_t c) { return c; }) {
    for (int64_t output = 0; output < layer.outputs(); ++output) {
      for (int64_t channel = 0; channel < kCellChannels; ++channel) pack(layer, output, channel);
    }
  }

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    constexpr int64_t kBandRows = 15;
    const Split rows(out.height, balance(ceil_div(out.height, kBandRows), out.batch, threads), 3);
    const int64_t columns = cells_for(out.width);
    const int64_t band_bytes = cells_for(rows.largest()) * columns * kCellBytes;
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      auto* cells = as<uint8_t>(task.scratch);
      for (int64_t y = 0; y < 2 * cells_for(range.size()); ++y) {
        const int64_t row = 2 * range.begin + y - layer_.window.padding[0];
        const bool inside = row >= 0 && row < in.height;
        const uint8_t* from =
            task.in<uint8_t>() + image * in.plane() + (inside ? row : 0) * in.row();
        deal_row({from, static_cast<size_t>(inside ? in.row() : 0)}, columns, cells + band_bytes,
                 cells + y / 2 * columns * kCellBytes + y % 2 * kCellRowBytes);
      }
      const int64_t pixel = (image * out.height + range.begin) * out.width;
      kernels_.winograd_stem({.cells = cells,
                              .row_bytes = columns * kCellBytes,
                              .out_height = range.size(),
                              .out_width = out.width,
                              .has_eight_taps = has_eight_taps(),
                              .weights = weights_.get(),
                              .out = terms_.destination(task, pixel, {0, out.channels}, 0)});
    };
    const int64_t tiles = out.batch * ceil_div(out.height, 3) * ceil_div(out.width, 3);
    int64_t words = 0;
    for (int i = 0; i < 36 * kCellWords; ++i)
      words += has_eight_taps() || !needs_eight_taps(i % 6, i / 6 % 6, i / 36);
    return {"winograd_stem",
            out.batch * rows.parts(),
            band_bytes + line_bytes(columns),
            run,
            {Product::Shorts, tiles * 2 * words * out.channels}};
  }

 private:
  bool has_eight_taps() const { return std::ranges::max(layer_.window.kernel) == 8; }

  /// Half a cell is copied as 8 bytes, so the line has 2 to spare.
  static int64_t line_bytes(int64_t columns) { return columns * kCellRowBytes + 2; }

  /// Pads an input row in `line`, and gives each of `columns` cells its two pixels of it.
  void deal_row(std::span<const uint8_t> row, int64_t columns, uint8_t* line, uint8_t* to) const {
    const int64_t bytes = line_bytes(columns);
    const int64_t margin = std::min(3 * layer_.window.padding[1], bytes);
    std::memset(line, layer_.input_zero_point, bytes);
    std::memcpy(line + margin, row.data(), std::min(std::ssize(row), bytes - margin));
    for (int64_t x = 0; x < columns; ++x)
      std::memcpy(to + x * kCellBytes, line + x * kCellRowBytes, 8);
  }

  /// The 36 coefficients of one output for one channel of a cell.
  void pack(const ConvLayer& layer, int64_t output, int64_t channel) {
    const auto [height, width] = layer.window.kernel;
    const int8_t* taps =
        layer.weight.values<int8_t>().data() + (3 * output + channel % 3) * height * width;
    const int64_t block = block_of(kernels_);
    int16_t* to = as<int16_t>(weights_.get()) + output / block * block * 36 * kCellChannels +
                  2 * (channel / 2 * block + output % block) + channel % 2;
    for (const auto& horizontal : kWeightTransform) {
      for (const auto& vertical : kWeightTransform) {
        int32_t sum = 0;
        for (int64_t y = channel / 6; y < height; y += 2) {
          for (int64_t x = channel / 3 % 2; x < width; x += 2)
            sum += vertical[y / 2] * horizontal[x / 2] * taps[y * width + x];
        }
        *to = static_cast<int16_t>(sum);
        to += block * kCellChannels;
      }
    }
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  Buffer weights_;
  ChannelTerms terms_;
};

/// Its 192 weights or fewer keep every sum inside the bound of F(4,3).
bool is_stem(const ConvLayer& layer, const Kernels& /*kernels*/) {
  const Window& window = layer.window;
  return !layer.is_float() && layer.groups == 1 && layer.group_inputs() == 3 &&
         window.stride == Pair{2, 2} && window.dilation == Pair{1, 1} &&
         std::ranges::max(window.kernel) <= 8;
}

double stem_cost(const ConvLayer& layer, const Image& out, const Kernels& kernels) {
  // A dot product multiplies bytes twice as fast as int16, so it pays only if the transforms are
  // nearly free, and if the loads, one for each multiplication, keep up. Both hold on Zen 4.
  const bool hides_its_work = kernels.has_spare_adders && kernels.halves_vectors;
  if (kernels.has_tiles || (kernels.has_dot_product && !hides_its_work)) return HUGE_VAL;
  // For each tile: the work on each channel, and the input transform.
  const int64_t channel = kernels.has_dot_product ? 1150 : 850;
  constexpr int64_t kInput = 4000;
  const int64_t tiles = out.batch * ceil_div(out.height, 3) * ceil_div(out.width, 3);
  return static_cast<double>(tiles) *
         static_cast<double>(round_up(layer.outputs(), block_of(kernels)) * channel + kInput);
}

}  // namespace

constexpr ConvAlgorithm kWinogradStemConv = {"winograd_stem", is_stem, stem_cost,
                                             pack_as<WinogradStemConv>};

}  // namespace qatc::runtime
