// The 3x3 depthwise convolution of simd/flat_depthwise.h.
#include <numeric>

#include "runtime/kernels/depthwise_3x3_weights.h"

namespace qatc::runtime {
namespace {

constexpr int64_t kVectorBytes = 64;

/// The channels at which a vector may start, in order. Each has a block of weights.
Ints first_channels_of(const ConvLayer& layer) {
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
    const Split rows = depthwise_3x3_bands(problem, most_rows(in));
    // The right taps of the next column, or of the third if columns are neighbours in memory.
    const int64_t ahead =
        goes_by_weights(in) ? 3 * in.channels : 2 * in.channels + 3 * kVectorBytes;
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
                               .ahead = ahead,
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

  /// A column has a cost of its own, so it should be tall. But the next needs its lines again, and
  /// those of rows that are a multiple of 1 KB apart share four sets of the first-level cache.
  int64_t most_rows(const Image& in) const {
    return stride() == 1 && in.row() % 1024 != 0 ? 28 : 14;
  }

  /// Whether the columns of the same weights go one after another. On a small map, the weights of
  /// a pixel would push the taps of the next out of the first-level cache.
  bool goes_by_weights(const Image& in) const {
    return stride() == 1 && in.channels % kVectorBytes == 0 && in.channels > in.height * in.width;
  }

  std::vector<FlatColumn> columns_of(const Image& in, const Image& out) const {
    std::vector<FlatColumn> columns;
    for (int64_t at = 0; at < out.row(); at += kVectorBytes)
      columns.push_back(column_at(at, in, out));
    if (goes_by_weights(in)) std::ranges::stable_sort(columns, {}, &FlatColumn::slot);
    return columns;
  }

  FlatColumn column_at(int64_t output, const Image& in, const Image& out) const {
    const int64_t x = output / in.channels * stride() - layer_.window.padding[1];
    const int64_t channel = output % in.channels;
    const auto block = std::ranges::lower_bound(first_channels_, channel) - first_channels_.begin();
    FlatColumn column{
        .left = x * in.channels + channel, .output = output, .slot = block * kVectorBytes};
    const auto inside = [&](int64_t tap) {
      const int64_t at = column.left + tap * in.channels;
      return first_bits(in.row() - at) & ~first_bits(-at) & first_bits(out.row() - output);
    };
    const uint64_t second_pixel = stride() == 1 ? 0 : ~first_bits(in.channels - channel);
    for (int64_t tap = 0; tap < 3; ++tap) {
      column.inside[0][tap] = inside(tap) & ~second_pixel;
      column.inside[1][tap] = inside(tap + 1) & second_pixel;
      column.is_masked |= column.inside[0][tap] != UINT64_MAX;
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
  // A multiple of 4 channels takes at most 16 copies of the weights. With stride 2, a vector may
  // hold two pixels at most.
  const bool fills_vectors =
      layer.outputs() % 4 == 0 && (layer.window.stride[1] == 1 || layer.outputs() >= kVectorBytes);
  return (ops.empty() || has_one_table) && fills_vectors && layer.stride() == layer.outputs();
}

/// In the units of the sliding kernel, which takes 16 for an output of stride 1.
double flat_cost(const ConvLayer& /*layer*/, const Image& out, const Kernels& /*kernels*/) {
  const int64_t row = round_up(out.row(), kVectorBytes);
  return static_cast<double>(out.batch * out.height * row * 12);
}

}  // namespace

constexpr ConvAlgorithm kFlatDepthwiseConv = {"depthwise_flat", fits_flat, flat_cost,
                                              pack_as<FlatDepthwiseConv>};

}  // namespace qatc::runtime
