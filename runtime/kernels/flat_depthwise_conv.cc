// The 3x3 depthwise convolution of simd/flat_depthwise.h.
#include <numeric>

#include "runtime/kernels/depthwise_3x3_weights.h"

namespace qatc::runtime {
namespace {

constexpr int64_t kVectorBytes = 64;

/// With stride 1, vectors run on from one pixel into the next. With stride 2 the next pixel's taps
/// are elsewhere, so each pixel has vectors of its own.
bool runs_across_pixels(const ConvLayer& layer) { return layer.window.stride[1] == 1; }

/// The channels at which a vector may start, in order. Each has a block of weights.
Ints first_channels_of(const ConvLayer& layer) {
  if (!runs_across_pixels(layer)) return overlapping_blocks(layer.outputs(), kVectorBytes);
  Ints firsts;
  for (int64_t c = 0; c < layer.outputs(); c += std::gcd(layer.outputs(), kVectorBytes))
    firsts.push_back(c);
  return firsts;
}

/// A mask of the first `count` bytes of a vector.
uint64_t first_bits(int64_t count) {
  return count >= kVectorBytes ? UINT64_MAX : (uint64_t{1} << std::max<int64_t>(count, 0)) - 1;
}

class FlatDepthwiseConv final : public PackedConv {
 public:
  FlatDepthwiseConv(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
      : layer_(layer.without_weights()),
        kernels_(kernels),
        first_channels_(first_channels_of(layer)),
        weights_(layer, first_channels_, kernels, pool) {}

  Job plan(const ConvProblem& problem) const override {
    const auto [in, out, threads] = problem;
    const std::vector<FlatColumn> columns = columns_of(in, out);
    const Split rows = depthwise_3x3_bands(problem);
    const auto run = [=, this](const Task& task) {
      const int64_t image = task.index / rows.parts();
      const Range range = rows[task.index % rows.parts()];
      const int64_t pixel = (image * out.height + range.begin) * out.width;
      Destination to = weights_.terms.destination(task, pixel, {0, out.row()}, 0);
      to.stride = out.row();
      kernels_.flat_depthwise({.input = task.in<uint8_t>() + image * in.plane(),
                               .height = in.height,
                               .row_bytes = in.row(),
                               .channels = in.channels,
                               .padding = 0x01010101U * layer_.input_zero_point,
                               .stride = stride(),
                               .top = range.begin * stride() - layer_.window.padding[0],
                               .out_rows = range.size(),
                               .columns = columns,
                               .weights = weights_.bytes.get(),
                               .out = to});
    };
    return {"depthwise_flat",
            out.batch * rows.parts(),
            0,
            run,
            {Product::AnyBytes, out.batch * out.height * std::ssize(columns) * kVectorBytes * 12}};
  }

 private:
  int64_t stride() const { return layer_.window.stride[0]; }

  std::vector<FlatColumn> columns_of(const Image& in, const Image& out) const {
    std::vector<FlatColumn> columns;
    if (runs_across_pixels(layer_)) {
      for (int64_t at = 0; at < out.row(); at += kVectorBytes) columns.push_back(column_at(at, in));
      return columns;
    }
    for (int64_t x = 0; x < out.width; ++x) {
      for (const int64_t c : first_channels_) columns.push_back(column_at(x * in.channels + c, in));
    }
    return columns;
  }

  FlatColumn column_at(int64_t output, const Image& in) const {
    const int64_t x = output / in.channels * stride() - layer_.window.padding[1];
    const int64_t channel = output % in.channels;
    const auto block = std::ranges::lower_bound(first_channels_, channel) - first_channels_.begin();
    FlatColumn column{
        .left = x * in.channels + channel, .output = output, .slot = block * kVectorBytes};
    for (int64_t tap = column.left; uint64_t& inside : column.inside) {
      inside = first_bits(in.row() - tap) & ~first_bits(-tap);
      column.is_at_edge |= inside != UINT64_MAX;
      tap += in.channels;
    }
    return column;
  }

  ConvLayer layer_;
  const Kernels& kernels_;
  Ints first_channels_;
  Depthwise3x3Weights weights_;
};

bool fits_flat(const ConvLayer& layer, const Kernels& kernels) {
  if (!kernels.has_wide_dot_product() || !is_depthwise_3x3(layer)) return false;
  if (layer.epilogue.kind == Epilogue::Kind::Float) return false;
  const std::vector<PostOp>& ops = layer.epilogue.post_ops;
  const bool has_one_table =
      ops.size() == 1 && std::holds_alternative<Table>(ops[0]) && kernels.has_byte_permute;
  // A multiple of 8 channels takes at most 8 copies of the weights.
  const bool fills_vectors =
      runs_across_pixels(layer) ? layer.outputs() % 8 == 0 : layer.outputs() >= kVectorBytes;
  return (ops.empty() || has_one_table) && fills_vectors && layer.stride() == layer.outputs();
}

/// In the units of the sliding kernel, which takes 16 for an output of stride 1.
double flat_cost(const ConvLayer& layer, const Image& out, const Kernels& /*kernels*/) {
  const int64_t row = runs_across_pixels(layer) ? round_up(out.row(), kVectorBytes)
                                                : out.width * round_up(out.channels, kVectorBytes);
  return static_cast<double>(out.batch * out.height * row * 12);
}

}  // namespace

constexpr ConvAlgorithm kFlatDepthwiseConv = {"depthwise_flat", fits_flat, flat_cost,
                                              pack_as<FlatDepthwiseConv>};

}  // namespace qatc::runtime
